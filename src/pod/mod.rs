//! The plain data that every layer uses to speak of a pod.

mod id;
mod volume;

pub use id::{InvalidSandboxId, PodName, SandboxId};
pub use volume::Volume;
