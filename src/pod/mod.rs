//! The plain data that every layer uses to speak of a pod.

mod claim;
mod id;
mod network;
mod tls;
mod volume;

pub use claim::Claim;
pub use id::{InvalidSandboxId, PodName, SandboxId};
pub use network::{Mac, Neighbour, PodNetwork, Route};
pub use tls::{ClientIdentity, ClientTls, ServerTrust};
pub use volume::Volume;
