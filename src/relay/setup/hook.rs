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
        if exists(agent, &format!("{directory}/awaited-{number}")).await? {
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

/// The steps are awaited in order, so the last that was awaited is the one that failed.
fn script(directory: &str, steps: &[Step]) -> String {
    let (mut at_once, mut in_order) = (String::new(), String::new());
    for (number, Step { name, script, .. }) in steps.iter().enumerate() {
        let part = if name.runs_beside_the_others() { &mut at_once } else { &mut in_order };
        *part += &format!("start {number} {}\njob_{number}=$!\n", quote(script.expose()));
        in_order += &format!("finish {number} $job_{number}\n");
    }
    let (directory, head) = (quote(directory), include_str!("hook.sh"));
    format!("directory={directory}\n{head}{at_once}{in_order}exec rm -r \"$directory\"\n")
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    /// Runs the hook, which stands in for the container too. Returns the number of the step that it
    /// stopped at, with the container's stderr.
    fn failure(shell: &str, steps: &[(StepName, &str)]) -> Option<(usize, String)> {
        let (directory, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let steps = Vec::from_iter(steps.iter().map(|(name, script)| Step::new(*name, *script)));
        let path = directory.path().join("script");
        std::fs::write(&path, script(directory.path().to_str().unwrap(), &steps)).unwrap();
        assert!(Command::new("mkfifo").arg(work.path().join("pipe")).status().unwrap().success());

        let mut hook = Command::new(shell);
        hook.arg(&path).current_dir(&work).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut hook = hook.spawn().unwrap();
        let state = format!(r#"{{"id":"a","pid":{},"bundle":"/1"}}"#, hook.id());
        // A hook that does not need it may have ended.
        let _ = hook.stdin.take().unwrap().write_all(state.as_bytes());
        let cause = String::from_utf8(hook.wait_with_output().unwrap().stderr).unwrap();

        let is_awaited = |it: &usize| directory.path().join(format!("awaited-{it}")).exists();
        path.exists().then(|| ((0..steps.len()).rfind(is_awaited).unwrap(), cause))
    }

    fn assert_ends(steps: &[(StepName, &str)], expected: Option<(usize, &str)>) {
        // The stock images differ in their /bin/sh.
        for shell in ["sh", "bash"] {
            let expected = expected.map(|(step, cause)| (step, cause.to_owned()));
            assert_eq!(failure(shell, steps), expected, "{shell}");
        }
    }

    #[test]
    fn the_guard_runs_beside_the_steps_before_it_and_ends_before_those_after_it() {
        // Neither end of a pipe opens without the other.
        let steps = [
            (StepName::Network, "timeout 60 cat pipe; : >network"),
            (StepName::TunnelGuard, "timeout 60 tee pipe; : >guard"),
            (StepName::Ipv6, "test -e network; test -e guard"),
        ];
        assert_ends(&steps, None);
    }

    #[test]
    fn the_first_step_that_fails_is_blamed_with_its_own_words() {
        let (fine, no_link) = ("echo noise >&2", "echo no link >&2; false; true");
        let no_rule = "echo no rule >&2; false; true";
        for (network, guard, expected) in [
            (no_link, fine, (0, "no link\n")),
            (fine, no_rule, (1, "no rule\n")),
            (no_link, no_rule, (0, "no link\n")),
            (fine, "exit 3", (1, "exit status 3\n")),
        ] {
            let steps = [
                (StepName::Network, network),
                (StepName::TunnelGuard, guard),
                (StepName::Ipv6, ""),
            ];
            assert_ends(&steps, Some(expected));
        }
    }

    #[test]
    fn a_step_that_has_asked_for_the_containers_process_can_still_give_its_cause() {
        let step = r#"test "$(container_pid)" = $$; echo a link >&2; false"#;
        assert_ends(&[(StepName::SubPaths, step)], Some((0, "a link\n")));
    }
}
