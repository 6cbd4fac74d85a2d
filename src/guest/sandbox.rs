//! What a VM's userData says of its pod.

use super::initdata::Initdata;
use crate::pod::{PodName, PodNetwork};
use crate::secret::Secret;

/// One attempt to give a pod a VM.
#[derive(Clone, Copy, Debug)]
pub struct Sandbox<'a> {
    pub vm_name: &'a str,
    pub pod: &'a PodName,
    pub network: &'a PodNetwork,
    pub vni: u32,
    /// The pod's own.
    pub initdata: Option<&'a Initdata>,
    /// Only if the set-up cannot bring it.
    pub auth_json: Option<&'a Secret>,
}
