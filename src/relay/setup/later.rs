//! Any other container: its creation may fail, and the sandbox goes on.

use std::time::Duration;

use bytes::Bytes;
use tonic::{Code, Status};

use super::container::Container;
use super::hook::{self, Error, said};
use super::mounts::Edited;
use crate::pod;
use crate::proto::agent::RemoveContainerRequest;
use crate::relay::calls::Call;
use crate::relay::errands::Agent;

const REMOVE_LIMIT: Duration = Duration::from_secs(10);
/// How the data hub words a registry's 401 and 403, in lower case.
const NO_LOGIN: [&str; 4] = [
    "not authorized",
    "unauthorized",
    "authentication failure",
    "access to the resource is denied",
];
const LOGIN_ADVICE: &str = "the registry wants a login that the pod's VM lacks. The VM pulls the \
    image itself, and the node's own login, as from `az aks --attach-acr`, does not reach it. Make \
    one with `kubectl create secret docker-registry`, name it in the pod's imagePullSecrets, and \
    create the pod again";

pub async fn create(
    agent: &Agent,
    container: &Container,
    create: Call,
    edited: Option<Edited>,
) -> Result<Bytes, Status> {
    let created = match edited {
        None => agent.pass(create).await,
        Some(edited) => create_edited(agent, container, edited).await.map_err(explain_policy),
    };
    created.map_err(|status| if container.pulls_an_image { explain_pull(status) } else { status })
}

async fn create_edited(
    agent: &Agent,
    container: &Container,
    Edited { create, check }: Edited,
) -> Result<Bytes, Status> {
    let Some(check) = check else { return agent.pass(create).await };
    let error = match hook::run(agent, container, &create, &[check]).await {
        Ok(created) => return Ok(created),
        Err(Error::Create(status)) => return Err(status),
        Err(error) => error,
    };
    // The shim will not remove what it takes for never created. It will not start it either.
    let remove = RemoveContainerRequest { container_id: container.id.clone() };
    let _ = agent.call("RemoveContainer", remove, REMOVE_LIMIT).await;
    let code = if let Error::Copy(status) = &error { status.code() } else { Code::Internal };
    Err(Status::new(code, format!("the container's mounts did not pass their check: {error}")))
}

fn explain_policy(status: Status) -> Status {
    if status.code() != Code::PermissionDenied {
        return status;
    }
    Status::permission_denied(format!(
        "{}: the agent's policy refused a container whose mounts were changed for a disk or an \
         emptyDir's subPath: {}",
        pod::Code::PolicyRefusesSetup,
        said(&status)
    ))
}

/// The advice comes first, since kubelet cuts an event short.
fn explain_pull(status: Status) -> Status {
    let text = status.message().to_lowercase();
    match NO_LOGIN.iter().any(|words| text.contains(words)) {
        true => {
            Status::new(status.code(), format!("{LOGIN_ADVICE}. The VM said: {}", said(&status)))
        }
        false => status,
    }
}
