//! A strict stand-in for Microsoft Entra and Azure Resource Manager.
//!
//! # The control API
//!
//! Plain JSON over HTTP. A mistake gets a 400 or 404 with the reason as text.
//!
//! | Route | Does |
//! |---|---|
//! | `GET /inventory` | What clients have caused to exist: `vms` (each with `name`, `id`, `state`, `size`, `zone`, `spot`, `tags`, `private_ip`, `public_ip`, `pools`, `data_disks` as `{lun, name}`, and the Unix times `created_at` and `listens_at`), and the names of `nics`, `disks` and `public_ips`. Apart from those, what was seeded: `foreign_vms` (names) and `data_disks` (`{name, state, holder}`) |
//! | `GET /requests?since=N` | The log from entry `N` on: `seq`, `operation`, `method`, `path`, `query`, `status` (null until answered, or if lost), `fault`, `client_request_id`, the Unix times `at` and `answered_at`, and a PUT's `body` |
//! | `GET /violations` | Sentences, one for each thing that a client must never do and did |
//! | `GET`, `PATCH /scenario` | The [`Scenario`]. A JSON merge patch changes it, quota and denied actions included |
//! | `POST /faults` | Orders a fault: see below |
//! | `GET`, `DELETE /faults` | The orders that are not used up; withdraws them |
//! | `GET /held` | The log entries of the requests that are being held |
//! | `POST /held/release`, `/held/discard` | Lets them all go on; drops their connections, with no further effect |
//! | `POST`, `DELETE /tokens` | Answers `{access_token}`, as a login by hand would; makes every token expire |
//! | `POST /vms` | Seeds a VM with no machine: `{name, tags?, age?, foreign?}`. `age` is in seconds of the clock, an hour by default, and null leaves `timeCreated` out. Changing one is a violation, unless `foreign` is false: then it has parts, and counts under `vms` |
//! | `POST /vms/{name}/evict` | The VM goes at once, as in a Spot eviction or a deletion in the portal |
//! | `POST /disks` | Seeds a data disk, `{name, zone?, location?, holder?}`, and answers `{id}`. `holder` names a VM |
//! | `POST /resources` | Merges an ARM document into the resource with its `id`, or adds it |
//! | `GET`, `DELETE /resources?id=ID` | Reads or removes one |
//!
//! A fault is `{operation?, method?, path?, skip?, times?, do, ..}`. It meets the requests that match
//! all that is given (`path` is a substring, in any case), after the first `skip`, `times` times
//! (once by default, always if 0). `applied`, false by default, lets the request take effect first.
//!
//! | `do` | Fields | Effect |
//! |---|---|---|
//! | `status` | `status`, `code?`, `message?`, `retry_after?`, `applied?` | An error of that status |
//! | `throttle` | `shape` (`arm`, `compute`, `compute_bare`, `network_busy`), `retry_after?` | A 429 |
//! | `lose` | `applied?` | The connection drops |
//! | `late` | `seconds` | The connection drops, and the request takes effect that much later |
//! | `hang` | `applied?` | No answer ever comes |
//! | `hold` | `applied?` | The request waits for `/held/release` or `/held/discard` |
//! | `delay` | `seconds` | The request takes effect, and its answer comes that much later |
//! | `fail_operation` | `code`, `message?`, `canceled?`, `boots?` | The operation that it starts fails. With `boots` the guest serves all the same |
//! | `foreign_origin` | `origin` | Operation URLs and `nextLink` point there |
//!
//! Operations are named `token`, `poll`, `skus`, `sizes`, `usages`, `serial_log`, and otherwise
//! `KIND.VERB`: `vm.put`, `vm.get`, `vm.list`, `vm.delete`, `nic.get`, `nic.delete`, `disk.get`,
//! `public_ip.get`, `subnet.get`, `nat_gateway.put` and so on.

pub mod names;
pub mod scenario;

mod buckets;
mod capacity;
mod control;
mod disks;
mod dispatch;
mod entra;
mod faults;
mod gateway;
mod id;
mod images;
mod log;
mod network;
mod nics;
mod operations;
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
use parking_lot::{Mutex, MutexGuard};

pub use self::scenario::{Scenario, WayOut};
use self::state::State;

/// A VM that Azure has switched on.
pub struct Machine {
    pub name: String,
    pub private_ip: Ipv4Addr,
    pub public_ip: Option<Ipv4Addr>,
    /// In base64, as the request gave it. Empty if it gave none.
    pub user_data: String,
    /// How long the guest takes to boot, by the clock.
    pub listens_after: Duration,
}

/// The hardware under the simulated Azure. No method may block or call back into the [`Cloud`].
pub trait Machines: Send + Sync {
    fn power_on(&self, machine: Machine);
    /// Called once for each machine that was switched on, before its addresses are reused.
    fn power_off(&self, name: &str);
    /// The serial log so far.
    fn console(&self, name: &str) -> String;
}

/// One simulated tenant and subscription.
#[derive(Clone)]
pub struct Cloud {
    state: Arc<Mutex<State>>,
}

impl Cloud {
    pub fn new(scenario: Scenario, machines: Arc<dyn Machines>) -> Self {
        Self {
            state: State::shared(scenario, machines),
        }
    }

    /// Entra and ARM, to be served over TLS and HTTP/1.1 under any host name.
    pub fn router(&self) -> Router {
        Router::new()
            .fallback(gateway::handle)
            .with_state(self.clone())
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
