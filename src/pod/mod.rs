//! The plain data that every layer uses to speak of a pod.

mod id;
mod tls;
mod volume;

pub use id::{InvalidSandboxId, PodName, SandboxId};
pub use tls::{ClientIdentity, ClientTls, ServerTrust};
pub use volume::Volume;
