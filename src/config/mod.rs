//! Flags, the environment and `azure.json`, turned into one typed value for each command.

mod account;
mod cloud_file;
mod ids;
mod ignored;
mod installed;
mod node;
mod process;
mod profiles;
mod profiles_file;
mod reader;
mod retired;
mod setting;
mod ssh;
mod table;
#[cfg(test)]
pub mod tests;
mod text;
mod vm_extras;
mod vms;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use ids::{VIRTUAL_NETWORK, resource_id};
pub use ignored::ignored;
pub use installed::without_secrets;
pub use process::{Process, socket_path};
pub use reader::{HIDDEN, Input, Invalid, Origin, Source};
pub use text::{choice, clean, decode, duration, tags};
pub use vms::{group_name, zone};

use crate::azure::{self, Account, ResourceId};
use crate::{cluster, profile, sandbox, telemetry, tunnel};
use account::{Runner, account};
use cloud_file::CloudFile;
use process::process;
use reader::Reader;
use setting::{Group, Kind, settings};
use table::*;

/// The settings of one command.
pub trait Config: Sized {
    /// Those that it has flags for.
    const GROUPS: &[Group];
    /// Whether a person runs it, who may take the settings from a cluster.
    const IS_PERSONS: bool = false;

    /// `None` only after a problem has been noted.
    fn read(r: &mut Reader) -> Option<Self>;
}

/// Reads a command's settings, and says where each came from.
pub fn load<C: Config>(input: Input) -> Result<(C, Vec<Origin>), Invalid> {
    let mut r = Reader::new(input);
    let reads_file = settings(C::GROUPS).any(|setting| *setting == CLOUD_CONFIG);
    if reads_file && r.source(&CLOUD_CONFIG).is_some() {
        let file = r.optional(&CLOUD_CONFIG, |path| CloudFile::parse(&reader::read_file(path)?));
        r.file_unreadable = file.is_none();
        r.file = file.unwrap_or_default();
    }
    let config = C::read(&mut r);
    r.finish(config)
}

/// Whether the flag of that name is followed by a value. `None` if no setting has it.
pub fn flag_takes_value(name: &str) -> Option<bool> {
    let setting = settings(ALL).find(|setting| setting.flag == Some(name))?;
    Some(setting.kind != Kind::Switch)
}

/// `serve`.
#[derive(Debug)]
pub struct Serve {
    pub default_profile: profile::Options,
    pub profiles: Vec<profiles::Named>,
    pub tunnel: tunnel::Options,
    pub cluster: cluster::Options,
    pub sandbox: sandbox::Options,
    pub vms: crate::vms::Options,
    pub telemetry: telemetry::Options,
    pub socket: PathBuf,
    pub process: Process,
}

impl Serve {
    fn read_for(r: &mut Reader, runner: Runner) -> Option<Self> {
        retired::refuse_protections(r);
        let default_profile = profiles::own(r, runner);
        let cluster = node::cluster(r, runner);
        Some(Self {
            profiles: profiles::from_file(r, runner),
            tunnel: node::tunnel(r),
            sandbox: node::sandbox(r),
            vms: node::vms(r, &cluster),
            socket: r.value(&SOCKET, socket_path),
            process: process(r),
            telemetry: process::telemetry(r)?,
            default_profile: default_profile?,
            cluster,
        })
    }
}

impl Config for Serve {
    const GROUPS: &[Group] = ALL;

    fn read(r: &mut Reader) -> Option<Self> {
        Self::read_for(r, Runner::Daemon)
    }
}

/// `check` and `selftest`: all that `serve` would read, from a machine that need not be a node.
pub struct Check(pub Serve);

impl Config for Check {
    const GROUPS: &[Group] = ALL;
    const IS_PERSONS: bool = true;

    fn read(r: &mut Reader) -> Option<Self> {
        Serve::read_for(r, Runner::Person).map(Self)
    }
}

/// `relay`.
pub struct Relay {
    pub socket: PathBuf,
    pub process: Process,
}

impl Config for Relay {
    const GROUPS: &[Group] = &[RELAY, PROCESS];

    fn read(r: &mut Reader) -> Option<Self> {
        Some(Self { process: process(r), socket: r.required(&RELAY_SOCKET, socket_path)? })
    }
}

/// `csi-controller`, and `check --volumes`.
pub struct Volumes {
    pub account: Account,
    /// Where a disk goes unless its StorageClass names another group.
    pub disk_group: ResourceId,
    pub region: String,
    pub cluster_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub process: Process,
}

impl Config for Volumes {
    const GROUPS: &[Group] =
        &[VOLUMES, Group { heading: "Disks", settings: &[REGION, TAGS] }, OWNER, LOGIN, PROCESS];

    fn read(r: &mut Reader) -> Option<Self> {
        let account = account(r, Runner::Daemon);
        let vm_group = vms::resource_group(r);
        let region = r.required(&REGION, text::region);
        Some(Self {
            cluster_name: vms::cluster_name(r),
            tags: r.value(&TAGS, tags),
            process: process(r),
            disk_group: vms::disk_group(r, vm_group.as_ref()).or(vm_group)?,
            region: region?,
            account: account?,
        })
    }
}

/// `image import`.
pub struct Images {
    pub account: Account,
    pub resource_group: ResourceId,
    pub region: String,
    pub tags: BTreeMap<String, String>,
    pub process: Process,
}

impl Config for Images {
    const GROUPS: &[Group] = &[
        Group {
            heading: "Where the gallery is",
            settings: &[SUBSCRIPTION_ID, RESOURCE_GROUP, REGION, TAGS],
        },
        LOGIN,
        PROCESS,
    ];
    const IS_PERSONS: bool = true;

    fn read(r: &mut Reader) -> Option<Self> {
        let account = account(r, Runner::Person);
        let region = r.required(&REGION, text::region);
        Some(Self {
            tags: r.value(&TAGS, tags),
            process: process(r),
            resource_group: vms::resource_group(r)?,
            region: region?,
            account: account?,
        })
    }
}

/// `probe`.
pub struct Probe {
    pub socket: PathBuf,
}

impl Config for Probe {
    const GROUPS: &[Group] = &[PROBE];

    fn read(r: &mut Reader) -> Option<Self> {
        let socket = r.required(&PROBE_SOCKET, socket_path)?;
        Some(Self { socket })
    }
}

/// `network setup` and `teardown`.
pub struct Network {
    pub account: Account,
    /// `AZURE_SUBNET_ID`, which may not exist yet.
    pub subnet: Option<ResourceId>,
    /// The virtual network of `azure.json`.
    pub cluster_network: Option<ResourceId>,
    pub ports: azure::network::Ports,
    pub tags: BTreeMap<String, String>,
    pub process: Process,
}

impl Config for Network {
    const GROUPS: &[Group] = &[LOGIN, PROCESS];
    const IS_PERSONS: bool = true;

    fn read(r: &mut Reader) -> Option<Self> {
        let cluster_network = vms::network_in_file(r).and_then(|id| {
            let problem = |expected| format!("azure.json's network is {id:?}: expected {expected}");
            let id = resource_id(&id, VIRTUAL_NETWORK).map_err(problem);
            id.map_err(|problem| r.problem(problem)).ok()
        });
        Some(Self {
            subnet: vms::named_subnet(r),
            cluster_network,
            ports: azure::network::Ports {
                forwarder: r.value(&FORWARDER_PORT, node::port),
                tunnel: r.value(&VXLAN_PORT, node::port),
            },
            tags: r.value(&TAGS, tags),
            process: process(r),
            account: account(r, Runner::Person)?,
        })
    }
}

/// `vm list`, `show`, `console` and `delete`.
pub struct Vms {
    pub account: Account,
    pub resource_group: ResourceId,
    pub cluster_name: Option<String>,
    pub process: Process,
}

impl Config for Vms {
    const GROUPS: &[Group] = &[OWNER, LOGIN, PROCESS];
    const IS_PERSONS: bool = true;

    fn read(r: &mut Reader) -> Option<Self> {
        let account = account(r, Runner::Person);
        Some(Self {
            cluster_name: vms::cluster_name(r),
            process: process(r),
            resource_group: vms::resource_group(r)?,
            account: account?,
        })
    }
}

/// `vm sweep`.
pub struct Sweep {
    pub vms: Vms,
    pub grace: Duration,
}

impl Config for Sweep {
    const GROUPS: &[Group] = &[SWEEP, OWNER, LOGIN, PROCESS];
    const IS_PERSONS: bool = true;

    fn read(r: &mut Reader) -> Option<Self> {
        Some(Self { grace: r.value(&SWEEP_GRACE, duration), vms: Vms::read(r)? })
    }
}
