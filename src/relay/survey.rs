//! What each of a node's relays says of itself.

use super::attachment::Status;
use super::error::Error;

/// The release of this program, which a daemon's current relay shares.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Survey {
    /// Why no relay takes new pods.
    pub problem: Option<Error>,
    /// The newest first.
    pub relays: Vec<Summary>,
}

pub struct Summary {
    /// The file name of its socket.
    pub name: String,
    pub version: Option<String>,
    /// Whether it is the one that gets new pods.
    pub is_current: bool,
    /// `None` if it does not answer.
    pub sandboxes: Option<Vec<Status>>,
}
