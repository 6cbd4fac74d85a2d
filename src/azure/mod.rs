//! Azure Resource Manager.

mod id;
mod image;
mod options;

pub use id::{Reference, ResourceId};
pub use image::Image;
pub use options::{Account, Login, Options};
