//! The plain data that every layer uses to speak of a pod.

mod code;
mod cover;
mod id;
mod manifest;
mod network;
mod quantity;
mod setup;
mod tls;
mod volume;

pub use code::{Code, Effect};
pub use id::{InvalidSandboxId, PodName, SandboxId};
pub use manifest::{Manifest, Metadata, PodVolume, Reference, Source, Spec, VM_RESOURCE};
pub use network::{Ipv6Network, Ipv6Route, Mac, Neighbour, PORT_FORWARD_CLIENT, PodNetwork, Route};
pub use quantity::Quantity;
pub use setup::{
    DiskMount, IMAGE_COVER, IMAGE_STORE, Item, MountEdit, MountTarget, NestedVolume, Setup, Step,
    StepName, SubPath,
};
pub use tls::{ClientIdentity, ClientTls, ServerTrust};
pub use volume::{DISK_DRIVER, DISK_MARKER, Volume};
