//! Start-up: reads the journal, and sets up what the sandboxes share.

use std::sync::Arc;

use super::error::Error;
use super::life::Services;
use super::options::Options;
use super::record::Record;
use super::registry::Registry;
use crate::cluster::Cluster;
use crate::journal::Journal;
use crate::pool::{self, Pool};
use crate::profile::Profiles;
use crate::relay::Relay;
use crate::telemetry::Health;
use crate::tunnel::{self, Tunnels};
use crate::vms::{self, Vms};

/// What the sandboxes are made with.
pub struct Settings {
    pub options: Options,
    pub tunnel: tunnel::Options,
    pub vms: vms::Options,
    pub profiles: Profiles,
    pub cluster: Option<Cluster>,
    pub health: Health,
}

/// Hands each record's VMs to `vms`, and returns the sandboxes' own parts.
pub(super) async fn load(
    settings: Settings,
    journal: Journal,
) -> Result<(Services, Vec<Record>), Error> {
    let Settings { options, tunnel, vms, profiles, cluster, health } = settings;
    let journal = Arc::new(journal);
    let loaded = journal.load(|stored| {
        let record = Record::read(stored)?;
        let entries = vms::Entry::restore(stored, vms.keep_failed_vms)?;
        let sandbox = record.owner.sandbox.clone();
        Ok((record, (sandbox, entries)))
    })?;
    let (records, restored): (Vec<_>, _) = loaded.into_iter().unzip();

    let namespaces =
        records.iter().filter_map(|record| Some(record.tunnel.as_ref()?.netns.path.clone()));
    let tunnels = Tunnels::new(tunnel, namespaces.collect()).await;
    let relay = options.relay_socket.as_ref().map_or_else(Relay::in_process, Relay::at);
    let for_vms = vms::Services {
        options: vms,
        azure: profiles.default().azure.clone(),
        cluster: cluster.clone(),
        journal: journal.clone(),
        relay: relay.clone(),
        tunnels: tunnels.clone(),
    };
    let (vms, registry) = (Arc::new(Vms::start(for_vms, restored)), Registry::default());
    let for_pool = pool::Services {
        vms: vms.clone(),
        tunnels: tunnels.clone(),
        relay: relay.clone(),
        cluster: cluster.clone(),
        health,
    };
    let pool = Pool::new(for_pool, &profiles);
    Ok((
        Services { options, profiles, cluster, journal, relay, tunnels, vms, pool, registry },
        records,
    ))
}
