//! A strict stand-in for Microsoft Entra and Azure Resource Manager.
//!
//! `docs/dev/simulator.md` describes the control API, its faults and the scenario.

pub mod names;
pub mod scenario;

mod buckets;
mod capacity;
mod control;
mod disks;
mod dispatch;
mod document;
mod entra;
mod faults;
mod galleries;
mod gateway;
mod id;
mod images;
mod log;
mod network;
mod nics;
mod operations;
mod policy;
mod resources;
mod route;
mod rules;
mod seed;
mod sizes;
mod state;
mod store;
mod vm;
mod wire;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use parking_lot::{Mutex, MutexGuard};

pub use self::scenario::{Scenario, WayOut};
use self::state::State;

/// A VM that Azure has switched on.
pub struct Machine {
    pub name: String,
    pub private_ip: Ipv4Addr,
    /// Only if traffic to it is let in.
    pub public_ip: Option<Ipv4Addr>,
    /// In base64, as the request gave it. Empty if it gave none.
    pub user_data: String,
    /// How long the guest takes to boot, by the clock.
    pub listens_after: Duration,
    pub disks: Vec<DataDisk>,
    /// Whether its size has no SCSI controller.
    pub is_nvme: bool,
}

/// A data disk of a [`Machine`].
pub struct DataDisk {
    pub lun: u8,
    /// Names its contents, which are all zeros at first. No two disks ever have the same.
    pub uid: String,
    pub gib: u32,
}

/// The hardware under the simulated Azure. No method may block or call back into the [`Cloud`].
pub trait Machines: Send + Sync {
    fn power_on(&self, machine: Machine);
    /// Called once for each machine that was switched on, before its addresses are reused.
    fn power_off(&self, name: &str);
    /// The serial log so far.
    fn console(&self, name: &str) -> String;
    /// A data disk has been deleted.
    fn discard_disk(&self, uid: &str);
}

/// One simulated tenant and subscription.
#[derive(Clone)]
pub struct Cloud {
    state: Arc<Mutex<State>>,
}

impl Cloud {
    pub fn new(scenario: Scenario, machines: Arc<dyn Machines>) -> Self {
        Self { state: State::shared(scenario, machines) }
    }

    /// Entra and ARM, to be served over TLS and HTTP/1.1 under any host name.
    pub fn router(&self) -> Router {
        // Blob storage takes 4 MiB at a time.
        let limit = DefaultBodyLimit::max(8 << 20);
        Router::new().fallback(gateway::handle).layer(limit).with_state(self.clone())
    }

    /// The control API.
    pub fn control_router(&self) -> Router {
        control::router(self.clone())
    }

    /// The settings with which a daemon uses this subscription, apart from the endpoints and the
    /// certificate to trust, which depend on where the router is served.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AZURE_TENANT_ID", names::TENANT.into()),
            ("AZURE_CLIENT_ID", names::CLIENT_ID.into()),
            ("AZURE_CLIENT_SECRET", names::CLIENT_SECRET.into()),
            ("AZURE_SUBSCRIPTION_ID", names::SUBSCRIPTION.into()),
            ("AZURE_REGION", names::REGION.into()),
            ("AZURE_RESOURCE_GROUP", names::VM_GROUP.into()),
            ("AZURE_SUBNET_ID", names::pod_vm_subnet()),
            ("AZURE_IMAGE_ID", names::COMMUNITY_IMAGE.into()),
            ("TIME_SCALE", self.lock().scenario.time_scale.to_string()),
        ]
    }

    /// The state as of now.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.catch_up();
        state
    }
}
