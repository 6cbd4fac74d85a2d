//! What the operator decides about a sandbox's life.

use std::path::PathBuf;

use crate::volumes;

#[derive(Clone, Debug)]
pub struct Options {
    /// Holds the journal and the agent sockets.
    pub pods_dir: PathBuf,
    pub volumes: volumes::Directories,
    /// Where a separate relay listens. Unset, the relay runs in this process.
    pub relay_socket: Option<PathBuf>,
}
