//! The controller service: makes, grows and deletes the disks of claims.
//!
//! Kubernetes' own provisioner and resizer call it. It keeps no state: a disk is named after its
//! request, and each call begins and ends by reading it.

mod class;
mod disks;
mod service;
mod size;

use std::convert::Infallible;

use futures_util::stream;
use tokio::net::UnixListener;

use self::service::Service;
use super::identity;
use crate::azure::Arm;
use crate::proto::csi::controller_server::ControllerServer;
use crate::{config, socket};

/// Serves until the future is dropped. That may happen at any moment, since each call is repeated.
pub async fn serve(
    listener: UnixListener,
    arm: Arm,
    config: config::Volumes,
    cluster_uid: Option<String>,
) -> Result<(), tonic::transport::Error> {
    let incoming = stream::unfold(listener, async |listener| {
        Some((Ok::<_, Infallible>(socket::accept(&listener).await), listener))
    });
    tonic::transport::Server::builder()
        .add_service(identity::server())
        .add_service(ControllerServer::new(Service::new(arm, config, cluster_uid)))
        .serve_with_incoming(incoming)
        .await
}
