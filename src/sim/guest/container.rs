//! CreateContainer and CopyFile, as far as giving a running VM to a pod needs them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use prost::Message;
use tonic::Status;

use super::hooks::{AUTH_JSON, CopyFile, Hook, Run};
use super::{Condition, Guest};
use crate::sim::net::netns::Netns;

#[derive(Message)]
struct CreateContainer {
    #[prost(message, required, tag = "6")]
    spec: Spec,
}

#[derive(Message)]
struct Spec {
    #[prost(message, required, tag = "6")]
    hooks: Hooks,
    #[prost(btree_map = "string, string", tag = "7")]
    annotations: BTreeMap<String, String>,
}

#[derive(Message)]
struct Hooks {
    #[prost(message, repeated, tag = "1")]
    prestart: Vec<Hook>,
}

fn blocked(request: &str) -> Status {
    Status::permission_denied(format!("\"{request}Request is blocked by policy: \""))
}

/// The VM's network namespace and its `/run`.
fn system(guest: &Guest) -> Result<&(Netns, Run), Status> {
    guest.system.get().ok_or_else(|| Status::unavailable("the guest has not booted"))
}

pub fn create_sandbox(guest: &Guest) -> Result<(), Status> {
    system(guest).map(|(_, run)| run.empty_shared_directory())
}

pub fn copy_file(guest: &Guest, request: Bytes) -> Result<(), Status> {
    if *guest.condition.borrow() == Condition::RefusesFiles {
        return Err(blocked("CopyFile"));
    }
    let file = CopyFile::decode(request).map_err(|it| Status::invalid_argument(it.to_string()))?;
    system(guest)?.1.copy(&file).map_err(|error| Status::internal(format!("{error:#}")))
}

pub async fn create(guest: &Guest, request: Bytes) -> Result<(), Status> {
    let condition = *guest.condition.borrow();
    // Tests of the relay send payloads that are no request at all.
    let Spec { hooks, annotations } =
        CreateContainer::decode(request.clone()).unwrap_or_default().spec;
    if condition == Condition::FailingContainers {
        return Err(Status::unknown("the container's program was not found"));
    }
    if condition == Condition::RefusesHooks && !hooks.prestart.is_empty() {
        return Err(blocked("CreateContainer"));
    }
    guest.report.lock().containers.push(BASE64_STANDARD.encode(request));
    let part = |name| annotations.get(&format!("io.kubernetes.cri.sandbox-{name}"));
    if let Some((namespace, name)) = part("namespace").zip(part("name")) {
        *guest.pod_name.lock() = format!("{namespace}/{name}");
    }

    let (vm, run) = system(guest)?;
    for hook in &hooks.prestart {
        let _ = guest.condition.subscribe().wait_for(|now| *now != Condition::StuckHook).await;
        // As in the real agent, the caller learns nothing of a failure.
        if let Err(error) = run.hook(vm, hook, condition == Condition::FailingHook).await {
            guest.log(&format!("hook failed: {error:#}"));
            guest.agent.write_stderr(format!("{error:#}"));
        }
    }
    guest.report.lock().files.extend(run.auth_json().map(|text| (AUTH_JSON.to_owned(), text)));
    Ok(())
}
