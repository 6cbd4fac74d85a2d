//! Has a guest that has no pod yet pull images, and keep them until its pod comes.
//!
//! The agent pulls only for a container. It sets up a container's storages in order, before it
//! makes anything else, and undoes none. So a request with the image, and then a storage that no
//! driver knows, fails just after the pull, and leaves the image with the data hub.
//!
//! At the shim's CreateSandbox the agent erases all that it sees in its directory, where the hub keeps
//! its layers. So they are covered with an empty tmpfs, which the pod's set-up takes off again.

use std::net::SocketAddr;
use std::time::Duration;

use prost::Message;
use tonic::Code;

use super::diagnosis::Progress;
use super::dial;
use crate::pod::{ClientTls, IMAGE_COVER, IMAGE_STORE};
use crate::printable::{one_line, shorten};
use crate::proto::agent::PullRequest;
use crate::proto::agent::pull_request::{Linux, Spec, Storage};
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

/// A forwarder's address, and another of its own.
type Forwarder = (SocketAddr, Option<SocketAddr>);

pub async fn pull(
    forwarder: Forwarder,
    tls: Option<&ClientTls>,
    image: &str,
    limit: Duration,
) -> Result<(), PullError> {
    let id = container_id();
    let bundle = format!("/run/kata-containers/{id}");
    let image = Storage {
        driver: "image_guest_pull".to_owned(),
        driver_options: vec![r#"image_guest_pull={"metadata":{}}"#.to_owned()],
        source: image.to_owned(),
        mount_point: format!("{bundle}/rootfs"),
        ..Storage::default()
    };
    // Uncovered, the container's root would have the pod wait while each of its files is erased.
    add_storages(forwarder, tls, id, vec![image, cover(bundle)], limit).await
}

/// For after the last [`pull`], whether or not any succeeded.
pub async fn cover_images(
    forwarder: Forwarder,
    tls: Option<&ClientTls>,
    limit: Duration,
) -> Result<(), PullError> {
    add_storages(forwarder, tls, container_id(), vec![cover(IMAGE_STORE.to_owned())], limit).await
}

fn container_id() -> String {
    format!("peerpod-pull-{}", uuid::Uuid::new_v4().simple())
}

fn cover(mount_point: String) -> Storage {
    Storage {
        driver: "ephemeral".to_owned(),
        source: IMAGE_COVER.to_owned(),
        fstype: "tmpfs".to_owned(),
        mount_point,
        ..Storage::default()
    }
}

async fn add_storages(
    (forwarder, alternative): Forwarder,
    tls: Option<&ClientTls>,
    container_id: String,
    mut storages: Vec<Storage>,
    limit: Duration,
) -> Result<(), PullError> {
    // The agent skips a storage whose mount point it has seen before.
    let mount_point = format!("/run/kata-containers/{container_id}/none");
    storages.push(Storage { driver: NO_DRIVER.to_owned(), mount_point, ..Storage::default() });
    let request = PullRequest { container_id, storages, oci: Some(Spec { linux: Some(Linux {}) }) };
    let unanswered = |why: &dyn ToString| PullError::Unanswered(why.to_string());
    let call = async {
        let dialled = dial::first(forwarder, alternative, tls, limit, &Progress::default()).await;
        let (_, link) = dialled.map_err(|error| unanswered(&error))?;
        let mut agent = Client::from_parts(link.connection, link.next_stream);
        match agent.call("grpc.AgentService", "CreateContainer", request.encode_to_vec()).await {
            Err(CallError::Connection(error)) => Err(unanswered(&error)),
            Err(CallError::Status(status)) if !got_to_the_end(&status) => {
                Err(PullError::Refused(shorten(&one_line(status.message()), MAX_COMPLAINT)))
            }
            _ => Ok(()),
        }
    };
    let late = |_| Err(unanswered(&format!("it took over {limit:.0?}")));
    tokio::time::timeout(limit, call).await.unwrap_or_else(late)
}

/// A policy's refusal can quote the request.
fn got_to_the_end(status: &tonic::Status) -> bool {
    status.code() != Code::PermissionDenied && status.message().contains(NO_DRIVER)
}
