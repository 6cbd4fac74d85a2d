//! Everything that a pod VM learns at boot: its userData, with certificates and initdata. No I/O.

mod certificates;
mod forwarder;
mod initdata;
mod tls;
mod user_data;

#[cfg(test)]
mod tests;

pub use initdata::Initdata;
pub use tls::{CipherSuite, Tls, TlsError, TlsSettings, TlsVersion};

use crate::pod::{ClientTls, PodName, PodNetwork};
use crate::secret::Secret;
use user_data::UserData;

/// The most that pull secrets may take of userData, in bytes.
pub const MAX_AUTH_JSON: usize = 12 * 1024;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub tls: Tls,
    /// For pods that bring no initdata of their own.
    pub initdata: Option<Initdata>,
    pub scratch_space: bool,
    pub external_network: bool,
}

/// One attempt to give a pod a VM.
#[derive(Clone, Copy, Debug)]
pub struct Sandbox<'a> {
    pub vm_name: &'a str,
    pub pod: &'a PodName,
    pub network: &'a PodNetwork,
    pub vni: u32,
    /// The pod's annotation as the shim sends it: plain TOML. Empty counts as none.
    pub initdata: Option<&'a Secret>,
    pub auth_json: Option<&'a Secret>,
}

/// What goes to the VM, and what it takes to talk to that VM.
#[derive(Debug)]
pub struct Provision {
    /// In base64, as Azure wants it.
    pub user_data: Secret,
    /// `None` when TLS is off.
    pub tls: Option<ClientTls>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the pod's cc_init_data annotation is not valid: {0}")]
    Initdata(#[from] initdata::Invalid),
    #[error(transparent)]
    TooLarge(#[from] user_data::TooLarge),
    #[error("cannot issue the pod VM's certificates: {0}")]
    Certificates(#[from] rcgen::Error),
}

impl Error {
    /// Whether the pod is at fault, so that trying again cannot help.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Initdata(_) | Self::TooLarge(_))
    }
}

/// Builds a VM's userData, with keys that open no other VM.
pub fn provision(options: &Options, sandbox: Sandbox<'_>) -> Result<Provision, Error> {
    let annotation = sandbox.initdata.filter(|toml| !toml.expose().is_empty());
    let own_initdata = annotation.map(Initdata::from_toml).transpose()?;
    let (guest_tls, tls) = options.tls.issue(sandbox.vm_name)?.unzip();
    let config = forwarder::config(&sandbox, guest_tls.as_ref(), options.external_network);

    let mut files = UserData::default();
    files.add("apf.json", &config);
    if let Some(auth_json) = sandbox.auth_json {
        files.add("auth.json", auth_json.expose());
    }
    if let Some(initdata) = own_initdata.as_ref().or(options.initdata.as_ref()) {
        files.add("initdata", initdata.encoded());
    }
    if options.scratch_space {
        files.add("scratch-space.marker", "");
    }
    let user_data = files.encode()?;
    Ok(Provision { user_data, tls })
}
