//! Has a guest that has no pod yet pull an image.
//!
//! The agent pulls only for a container. It sets up a container's storages in order, before it
//! makes anything else. So a request with the image, and then a storage that no driver knows, fails
//! just after the pull, and leaves the image with the data hub.

use std::net::SocketAddr;
use std::time::Duration;

use prost::Message;
use tonic::Code;

use super::diagnosis::Progress;
use super::dial;
use crate::pod::ClientTls;
use crate::printable::{one_line, shorten};
use crate::proto::agent::{PullRequest, pull_request};
use crate::ttrpc::{CallError, Client};

const NO_DRIVER: &str = "peerpod-pull-is-done";
const MAX_COMPLAINT: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    /// The guest is as able to serve a pod as before.
    #[error("{0}")]
    Refused(String),
    /// The pull may still be running, and a pod's own would wait behind it.
    #[error("{0}")]
    Unanswered(String),
}

pub async fn pull(
    (forwarder, alternative): (SocketAddr, Option<SocketAddr>),
    tls: Option<&ClientTls>,
    image: &str,
    limit: Duration,
) -> Result<(), PullError> {
    let unanswered = |why: &dyn ToString| PullError::Unanswered(why.to_string());
    let call = async {
        let dialled = dial::first(forwarder, alternative, tls, limit, &Progress::default()).await;
        let (_, link) = dialled.map_err(|error| unanswered(&error))?;
        let mut agent = Client::from_parts(link.connection, link.next_stream);
        match agent.call("grpc.AgentService", "CreateContainer", request(image)).await {
            Err(CallError::Connection(error)) => Err(unanswered(&error)),
            Err(CallError::Status(status)) if !is_pulled(&status) => {
                Err(PullError::Refused(shorten(&one_line(status.message()), MAX_COMPLAINT)))
            }
            _ => Ok(()),
        }
    };
    let late = |_| Err(unanswered(&format!("the pull took over {limit:.0?}")));
    tokio::time::timeout(limit, call).await.unwrap_or_else(late)
}

/// A policy's refusal can quote the request.
fn is_pulled(status: &tonic::Status) -> bool {
    status.code() != Code::PermissionDenied && status.message().contains(NO_DRIVER)
}

fn request(image: &str) -> Vec<u8> {
    let container_id = format!("peerpod-pull-{}", uuid::Uuid::new_v4().simple());
    let storage = |driver: &str, name: &str| pull_request::Storage {
        driver: driver.to_owned(),
        driver_options: vec![r#"image_guest_pull={"metadata":{}}"#.to_owned()],
        source: image.to_owned(),
        mount_point: format!("/run/kata-containers/{container_id}/{name}"),
    };
    let storages = vec![storage("image_guest_pull", "rootfs"), storage(NO_DRIVER, "none")];
    let oci = Some(pull_request::Spec { linux: Some(pull_request::Linux {}) });
    PullRequest { container_id, storages, oci }.encode_to_vec()
}
