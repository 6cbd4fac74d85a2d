//! The driver's part on each node. It runs in the daemon, and registers with kubelet by itself.

mod authority;
mod registration;
mod service;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};

use futures_util::stream;

use self::registration::Registration;
pub use self::service::Node;
use super::identity;
use crate::pod::DISK_DRIVER;
use crate::proto::csi::node_server::NodeServer;
use crate::proto::pluginregistration::registration_server::RegistrationServer;
use crate::socket;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen for kubelet on {}: {cause}; check KUBELET_DIR, and that the daemon's pod mounts \
     its plugins_registry",
    path.display()
)]
pub struct Error {
    path: PathBuf,
    cause: io::Error,
}

/// The future serves for as long as it is polled.
///
/// Kubelet calls whatever socket appears in its registry, also after its own restart. The file stays
/// at exit, when it may be the next daemon's already.
pub fn listen(kubelet: &Path, node: Node) -> Result<impl Future + use<>, Error> {
    let path = kubelet.join("plugins_registry").join(format!("{DISK_DRIVER}.sock"));
    let listener = socket::bind(&path).map_err(|cause| Error { path: path.clone(), cause })?;
    let incoming = stream::unfold(listener, async |listener| {
        Some((Ok::<_, Infallible>(authority::mended(socket::accept(&listener).await)), listener))
    });
    Ok(tonic::transport::Server::builder()
        .add_service(RegistrationServer::new(Registration { socket: path }))
        .add_service(identity::server())
        .add_service(NodeServer::new(node))
        .serve_with_incoming(incoming))
}
