//! Gives a warm VM to its pod, around the shim's first CreateContainer.
//!
//! The agent empties its shared directory at CreateSandbox, so the files cannot be sent earlier. It
//! also hides a hook's failure, so the shim gets its answer only after the proof:
//!
//! ```text
//! CopyFile, for each file ─▶ CreateContainer, with the hook ─▶ CopyFile, of the proof
//! ```

use std::collections::VecDeque;
use std::time::Duration;

use prost::Message;
use tokio::sync::watch;
use tonic::{Code, Status};

use super::attachment::ClaimState;
use super::calls::{AGENT, Call, Caller};
use super::rewrite;
use crate::pod::Claim;
use crate::printable::shorten;
use crate::proto::agent::{CopyFileRequest, Hook};
use crate::ttrpc::{self, Frame, Kind, Request};

/// For the hook, and for each CopyFile. They take milliseconds.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_COMPLAINT: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Copy,
    Create,
    Prove,
}

/// A claim that is not settled yet.
pub struct Claiming {
    claim: Claim,
    report: watch::Sender<Option<ClaimState>>,
    run: Option<Run>,
}

struct Run {
    /// Who sent the CreateContainer.
    caller: Caller,
    /// The step whose answer is awaited.
    step: Step,
    later: VecDeque<(Step, Call)>,
    /// The guest's answer to it, once that has come.
    created: Option<Frame>,
}

/// What the session is to do after an answer.
pub enum Next {
    Send(Call),
    /// Pass on the guest's answer to CreateContainer. The claim is done.
    Forward(Caller, Frame),
    /// Fail the CreateContainer, and end the session.
    Fail(Caller, Status),
}

impl Claiming {
    pub fn new(claim: Claim, report: watch::Sender<Option<ClaimState>>) -> Self {
        Self { claim, report, run: None }
    }

    /// Takes a CreateContainer, and returns the call to send in its place.
    pub fn begin(&mut self, create: Call) -> Result<Call, Status> {
        if self.run.is_some() {
            return Err(Status::unavailable("the warm VM is still being given to the pod"));
        }
        let Claim { files, hook, environment, proof } = &self.claim;
        let hook = Hook {
            path: hook.first().cloned().unwrap_or_default(),
            args: hook.clone(),
            env: environment.clone(),
            timeout: TIME_LIMIT.as_secs().cast_signed(),
        };
        let hooked = rewrite::add_prestart_hook(create.request.body(), hook)
            .map_err(|error| Status::invalid_argument(format!("cannot add a hook: {error}")))?;

        let mut later = VecDeque::new();
        for (path, content) in files {
            later.push_back((Step::Copy, copy_file(path, content.expose())?));
        }
        let (caller, request) = (create.caller, Frame::new(0, Kind::Request, hooked.into())?);
        later.push_back((Step::Create, Call { caller: Caller::RELAY, request, ..create }));
        later.push_back((Step::Prove, copy_file(proof, "")?));
        let (step, first) = later.pop_front().ok_or_else(|| Status::internal("no first step"))?;
        self.run = Some(Run { caller, step, later, created: None });
        Ok(first)
    }

    /// Takes the answer to the latest call.
    pub fn advance(&mut self, answer: Frame) -> Option<Next> {
        let run = self.run.as_mut()?;
        if let Err(status) = ttrpc::outcome(answer.body().clone()) {
            let (state, why) = judge(run.step, &status);
            self.report.send_replace(Some(state));
            return Some(Next::Fail(run.caller, Status::new(status.code(), why)));
        }
        if run.step == Step::Create {
            run.created = Some(answer);
        }
        if let Some((step, call)) = run.later.pop_front() {
            run.step = step;
            return Some(Next::Send(call));
        }
        self.report.send_replace(Some(ClaimState::Done));
        Some(Next::Forward(run.caller, run.created.take()?))
    }
}

/// Only what any pod would meet is a refusal. A pod's own fault must not switch a pool off.
fn judge(step: Step, status: &Status) -> (ClaimState, String) {
    let said = shorten(status.message(), MAX_COMPLAINT);
    let (is_refusal, cause) = match (step, status.code()) {
        (_, Code::Unavailable | Code::DeadlineExceeded) => (false, said),
        (Step::Copy, _) => (true, format!("its agent refused CopyFile: {said}")),
        (Step::Create, Code::PermissionDenied) => {
            (true, format!("its agent's policy refused a container with a hook: {said}"))
        }
        (Step::Create, _) => (false, said),
        (Step::Prove, _) => {
            (true, "the hook did not run to its end; the image needs sh and ip".to_owned())
        }
    };
    let why = format!("the warm VM could not be given to the pod: {cause}");
    let state = if is_refusal { ClaimState::Refused } else { ClaimState::Failed };
    (state(why.clone()), why)
}

fn copy_file(path: &str, content: &str) -> Result<Call, Status> {
    let file = CopyFileRequest {
        path: path.to_owned(),
        file_size: content.len() as i64,
        file_mode: 0o100_600,
        dir_mode: 0o700,
        data: content.into(),
    };
    let request = Request {
        service: AGENT.to_owned(),
        method: "CopyFile".to_owned(),
        payload: file.encode_to_vec().into(),
        timeout_nano: TIME_LIMIT.as_nanos() as i64,
    };
    Call::admit(Caller::RELAY, Frame::new(0, Kind::Request, request.encode_to_vec().into())?, &[])
}
