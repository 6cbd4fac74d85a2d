//! Everything that a pod VM learns: its userData, with certificates and initdata, and the set-up
//! that follows over TLS. No I/O.

mod certificates;
mod forwarder;
mod initdata;
mod sandbox;
pub mod setup;
mod tls;
mod user_data;

#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

pub use initdata::{Initdata, Invalid as InvalidInitdata};
pub use sandbox::Sandbox;
pub use setup::placeholder_network;
pub use tls::{CipherSuite, Tls, TlsError, TlsSettings, TlsVersion};
pub use user_data::TooLarge;

use ipnet::Ipv4Net;

use crate::pod::{ClientTls, Mac, PodName, PodNetwork, Route};
use crate::secret::Secret;
use user_data::UserData;

/// The most bytes of a pod's pull secrets. With an agent policy they must fit in userData.
pub const MAX_AUTH_JSON: usize = 12 * 1024;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub tls: Tls,
    /// For pods that bring no initdata of their own.
    pub initdata: Option<Initdata>,
    pub scratch_space: bool,
    pub external_network: bool,
}

impl Options {
    /// By how much an ordinary pod with this initdata would overflow userData, if it would.
    pub fn excess_with(&self, initdata: &Initdata) -> Option<TooLarge> {
        match (Self { initdata: Some(initdata.clone()), ..self.clone() }).check_room() {
            Err(Error::TooLarge(excess)) => Some(excess),
            _ => None,
        }
    }

    /// Fails unless userData has room for these options beside an ordinary pod with no pull secrets.
    pub fn check_room(&self) -> Result<(), Error> {
        let name = "x".repeat(63);
        let address = Ipv4Net::from(Ipv4Addr::BROADCAST);
        let network = PodNetwork {
            interface: "eth0".into(),
            address,
            mac: Mac([0; 6]),
            mtu: 1500,
            routes: vec![Route { destination: address, gateway: Some(address.addr()) }; 4],
            neighbours: Vec::new(),
            ipv6: None,
            other_node_address: None,
            node_address: address,
            tunnel_port: u16::MAX,
        };
        let sandbox = Sandbox {
            vm_name: &name,
            pod: &PodName { namespace: name.clone(), name: name.clone() },
            network: &network,
            vni: u32::MAX,
            initdata: None,
            auth_json: None,
        };
        provision(self, sandbox).map(drop)
    }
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
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error("cannot issue the pod VM's certificates: {0}")]
    Certificates(#[from] rcgen::Error),
}

/// Builds a VM's userData, with keys that open no other VM.
pub fn provision(options: &Options, sandbox: Sandbox<'_>) -> Result<Provision, Error> {
    let (guest_tls, tls) = options.tls.issue(sandbox.vm_name)?.unzip();
    let config = forwarder::config(&sandbox, guest_tls.as_ref(), options.external_network);

    let mut files = UserData::default();
    files.add("apf.json", &config);
    if let Some(auth_json) = sandbox.auth_json {
        files.add("auth.json", auth_json.expose());
    }
    if let Some(initdata) = sandbox.initdata.or(options.initdata.as_ref()) {
        files.add("initdata", initdata.encoded());
    }
    if options.scratch_space {
        files.add("scratch-space.marker", "");
    }
    let user_data = files.encode()?;
    Ok(Provision { user_data, tls })
}
