//! Why a relay did not do as it was asked.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    /// The guest never answered. The text says how far dialling got, and the likely cause.
    #[error("{0}")]
    NoAnswer(String),
    /// The relay could not do its own part.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Relay(#[from] Error),
}

/// Trouble with the separate relays. It proves nothing about their sandboxes.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the relay at {} does not answer: {cause}; check that `peerpod-azure relay` runs on this \
         node with the same RELAY_SOCKET",
        socket.display()
    )]
    Silent { socket: PathBuf, cause: String },
    #[error(
        "no relay at {} takes new pods, since each is stopping or is of another release; start \
         `peerpod-azure relay` of release {} with the same RELAY_SOCKET",
        socket.display(),
        env!("CARGO_PKG_VERSION")
    )]
    NoCurrent { socket: PathBuf },
}
