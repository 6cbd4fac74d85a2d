//! What all of a node's sandboxes share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, watch};

use super::deletion::Deletions;
use super::holds::Holds;
use super::life::Sandbox;
use super::state::{Phase, until};
use super::{Error, Journal, Options};
use crate::azure::Azure;
use crate::cluster::Cluster;
use crate::guest;
use crate::pod::SandboxId;
use crate::relay::Relay;
use crate::tunnel::Tunnels;

/// What the sandboxes are made with.
pub struct Services {
    pub options: Options,
    pub journal: Journal,
    pub azure: Azure,
    pub guest: guest::Options,
    pub tunnels: Tunnels,
    pub cluster: Option<Cluster>,
}

pub(super) struct Node {
    services: Services,
    pub relay: Relay,
    pub sandboxes: Mutex<HashMap<SandboxId, Arc<Sandbox>>>,
    /// Ticks whenever a sandbox changes phase or gets a VM.
    pub changes: watch::Sender<()>,
    pub deletions: Deletions,
    pub holds: Holds,
    /// Why new pods are refused, if they are.
    pub closed: Mutex<Option<String>>,
    pub sweep_now: Notify,
    cluster_uid: OnceCell<Option<String>>,
}

/// Whose VMs this node makes.
#[derive(Clone, Debug)]
pub(super) struct ClusterId {
    pub name: Option<String>,
    pub uid: Option<String>,
}

impl Node {
    pub fn new(services: Services) -> Self {
        Self {
            relay: services.options.relay_socket.as_ref().map_or_else(Relay::in_process, Relay::at),
            services,
            sandboxes: Mutex::default(),
            changes: watch::Sender::default(),
            deletions: Deletions::default(),
            holds: Holds::default(),
            closed: Mutex::default(),
            sweep_now: Notify::new(),
            cluster_uid: OnceCell::new(),
        }
    }

    pub fn get(&self, id: &SandboxId) -> Option<Arc<Sandbox>> {
        self.sandboxes.lock().get(id).cloned()
    }

    pub fn count(&self, phase: impl Fn(Phase) -> bool) -> usize {
        self.sandboxes.lock().values().filter(|sandbox| phase(sandbox.phase())).count()
    }

    /// Waits until no sandbox is in such a phase.
    pub async fn until_none(&self, phase: impl Fn(Phase) -> bool) {
        until(&self.changes, |()| self.count(&phase) == 0).await;
    }

    /// Kubernetes is asked until it has answered once.
    pub async fn cluster_id(&self) -> Result<ClusterId, Error> {
        let uid = match &self.cluster {
            Some(cluster) => self.cluster_uid.get_or_try_init(|| cluster.uid()).await.cloned(),
            None => Ok(None),
        };
        let uid = uid.map_err(|error| {
            Error::Unavailable(format!(
                "cannot read the cluster's UID, by which sweeps know their VMs: {error}"
            ))
        })?;
        Ok(ClusterId { name: self.options.cluster_name.clone().or(uid.clone()), uid })
    }
}

impl std::ops::Deref for Node {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}
