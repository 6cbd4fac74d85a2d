//! Carries the shims' agent calls to each pod's VM.
//!
//! Neither shim ever redials its agent connection, so a pod lives only as long as whatever holds
//! that connection. The same code therefore runs either inside `serve` or in a process of its own,
//! which outlives `serve` and stays until its last pod has gone. A node can thus have relays of
//! several releases. [`Relay`] hides which of them holds a sandbox.

mod api;
mod attachment;
mod budget;
mod calls;
mod control;
mod diagnosis;
mod dial;
mod errands;
mod error;
mod guest;
mod handle;
mod local;
mod names;
mod pull;
mod read_ahead;
mod remote;
mod rewrite;
mod session;
mod set;
mod setup;
mod shims;
mod socket;
mod statistics;
mod survey;
mod tls;
mod window;
mod wire;

pub use attachment::{Attachment, Culprit, End, SetupState, Status};
pub use control::{Control, OnStop};
pub use dial::greet;
pub use error::{AttachError, Error};
pub use handle::Relay;
pub use pull::{PullError, cover_images, pull};
pub use survey::Summary;
