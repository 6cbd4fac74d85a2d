//! Runs steps in the guest, as a prestart hook of a container that is being created.
//!
//! The agent empties its shared directory at CreateSandbox, so the script cannot be sent earlier. It
//! also hides a hook's failure, so the shim gets its answer only after the proof:
//!
//! ```text
//! CopyFile, of the script ─▶ CreateContainer, with the hook ─▶ CopyFile, of the proof
//! ```
//!
//! Nothing can be made below a file, so a CopyFile tells whether one is there. The proof goes below
//! the script, which removes itself at its end.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tonic::{Code, Status};

use super::container::Container;
use super::files::{self, SHARED};
use crate::pod::{Step, StepName};
use crate::printable::{one_line, shorten};
use crate::proto::agent::{Hook, ReadStreamRequest, ReadStreamResponse};
use crate::relay::calls::Call;
use crate::relay::errands::Agent;
use crate::relay::rewrite;
use crate::shell::quote;

/// For the agent to create a container that needs no pull, beside what its hook takes.
pub const CREATE_LIMIT: Duration = Duration::from_secs(10);
/// A step that failed has written its cause already. One that was killed never will.
const READ_LIMIT: Duration = Duration::from_secs(2);
const MAX_CAUSE: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("CopyFile failed: {}", said(.0))]
    Copy(Status),
    #[error("CreateContainer failed: {}", said(.0))]
    Create(Status),
    #[error("its hook did not begin; the pod VM image needs /bin/sh and coreutils")]
    NoHook,
    #[error("the step \"{name}\" failed: {cause}")]
    Step { name: StepName, cause: String },
}

pub fn said(status: &Status) -> String {
    shorten(status.message(), MAX_CAUSE)
}

/// Returns the agent's answer to `create`, once every step is proved.
pub async fn run(
    agent: &Agent,
    container: &Container,
    create: &Call,
    steps: &[Step],
) -> Result<Bytes, Error> {
    let name = container.name.as_deref().unwrap_or_default();
    let directory = format!("{SHARED}/peerpod-setup-{name}.{}", container.id);
    let path = format!("{directory}/script");
    let time_limit = steps.iter().map(|step| step.time_limit).sum::<Duration>();
    let hook = shell(&[&path], time_limit);
    let hooked = create.rewritten(|body| rewrite::add_prestart_hook(body, hook));
    let hooked = hooked.map_err(Error::Create)?;

    files::write(agent, &path, &script(&directory, steps)).await.map_err(Error::Copy)?;
    let created = match container.pulls_an_image {
        true => agent.pass(hooked).await,
        false => agent.pass_within(time_limit + CREATE_LIMIT, hooked).await,
    };
    let created = created.map_err(Error::Create)?;
    if !exists(agent, &path).await? {
        return Ok(created);
    }

    for (number, Step { name, .. }) in steps.iter().enumerate().rev() {
        if exists(agent, &format!("{directory}/began-{number}")).await? {
            let cause = read_cause(agent, container).await.unwrap_or_else(|| {
                format!("the hook took over {time_limit:?}, or the agent's policy hides the cause")
            });
            return Err(Error::Step { name: *name, cause });
        }
    }
    Err(Error::NoHook)
}

pub fn shell(arguments: &[&str], time_limit: Duration) -> Hook {
    Hook {
        path: "/bin/sh".to_owned(),
        args: ["/bin/sh"].iter().chain(arguments).map(ToString::to_string).collect(),
        env: vec!["PATH=/usr/sbin:/usr/bin:/sbin:/bin".to_owned()],
        timeout: time_limit.as_secs().cast_signed(),
    }
}

fn script(directory: &str, steps: &[Step]) -> String {
    let mut script = format!("directory={}\n{}", quote(directory), include_str!("hook.sh"));
    for (number, step) in steps.iter().enumerate() {
        script += &format!("step {number} {}\n", quote(step.script.expose()));
    }
    script + "exec rm -r \"$directory\"\n"
}

async fn exists(agent: &Agent, path: &str) -> Result<bool, Error> {
    match files::write(agent, &format!("{path}/absent"), "").await {
        Ok(()) => Ok(false),
        Err(status) => match status.code() {
            Code::Unavailable | Code::DeadlineExceeded | Code::PermissionDenied => {
                Err(Error::Copy(status))
            }
            _ => Ok(true),
        },
    }
}

async fn read_cause(agent: &Agent, container: &Container) -> Option<String> {
    let read = ReadStreamRequest { container_id: container.id.clone(), len: MAX_CAUSE as u32 };
    let answer = agent.call("ReadStderr", read, READ_LIMIT).await.ok()?;
    let cause = one_line(&String::from_utf8_lossy(&ReadStreamResponse::decode(answer).ok()?.data));
    (!cause.is_empty()).then(|| shorten(&cause, MAX_CAUSE))
}
