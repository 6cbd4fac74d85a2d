//! Builds the pod VMs' subnet and its outbound access.
//!
//! Nothing is remembered between runs: a plan is whatever Azure still lacks, and a tag tells our
//! resources from namesakes. So a second run does nothing, and an interrupted one resumes.

mod body;
mod cluster_ranges;
pub(super) mod model;
mod plan;
mod range;
mod teardown;

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use ipnet::Ipv4Net;
use serde_json::Value;

pub use self::cluster_ranges::{ClusterRange, cluster_ranges};
pub use self::plan::{Action, Step, plan};
pub use self::teardown::{Teardown, remove};
use super::{Arm, Request, ResourceId, api};
use crate::clock;

const POLL_INTERVAL: Duration = Duration::from_secs(4);
/// About a quarter of an hour.
const MOST_POLLS: usize = 225;

/// The subnet that the operator wants.
pub struct Wanted {
    pub network: ResourceId,
    pub name: String,
    pub range: Range,
    /// In place of a NAT gateway.
    pub route_table: Option<ResourceId>,
    /// The ports that a security group is to admit, if one is wanted.
    pub security_group: Option<Ports>,
    pub tags: BTreeMap<String, String>,
    pub cluster_ranges: Vec<ClusterRange>,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub forwarder: u16,
    pub tunnel: u16,
}

/// The ids that the daemon's settings need.
pub struct Built {
    pub subnet: ResourceId,
    pub security_group: Option<ResourceId>,
}

#[derive(Clone, Copy)]
pub enum Range {
    /// The first free one of the default size, or whatever the subnet has already.
    Any,
    OfLength(u8),
    Exactly(Ipv4Net),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Azure(#[from] super::Error),
    #[error("{0} does not exist")]
    Missing(ResourceId),
    #[error("{0:?} cannot be a subnet's name")]
    BadName(String),
    #[error(
        "{0} exists and was not made by this command, so it is left alone: choose another --name"
    )]
    NotOurs(ResourceId),
    #[error("the subnet {name} already exists as {ranges}: ask for that, or choose another --name")]
    OtherRange { name: String, ranges: String },
    #[error("{range} is outside the network's address space, {space}")]
    Outside { range: Ipv4Net, space: String },
    #[error("{range} overlaps the subnet {subnet}: choose another --cidr, or leave it out")]
    Overlap { range: Ipv4Net, subnet: String },
    #[error(
        "{range} overlaps {taken}, which the cluster {cluster} uses for pods or services: choose \
         another --cidr, or leave it out"
    )]
    InCluster { range: Ipv4Net, taken: Ipv4Net, cluster: String },
    #[error(
        "there is no free /{length} in {space}: give a larger --prefix-length, or add a range to \
         the network"
    )]
    Full { length: u8, space: String },
    #[error("{0}, so nothing was deleted")]
    InUse(String),
    #[error("{id} is {state}: run this command again later")]
    Unsettled { id: ResourceId, state: String },
}

/// Builds what is lacking, announcing each step.
pub async fn set_up(
    arm: &Arm,
    wanted: &Wanted,
    mut announce: impl FnMut(&Step),
) -> Result<Built, Error> {
    // Each part is planned again just before its turn, since the one before took a while.
    let mut index = 0;
    let mut announced = false;
    let mut polls = 0;
    let mut security_group = None;
    while let Some(step) = plan(arm, wanted).await?.get(index) {
        if !std::mem::replace(&mut announced, true) {
            announce(step);
        } else if matches!(step.action, Action::Retry(_)) || polls == MOST_POLLS {
            return Err(Error::Unsettled { id: step.id.clone(), state: step.state.clone() });
        }
        if step.id.is_a("Microsoft.Network/networkSecurityGroups") {
            security_group = Some(step.id.clone());
        }
        polls += 1;
        match &step.action {
            Action::Keep => (index, announced, polls) = (index + 1, false, 0),
            Action::Wait => clock::sleep(POLL_INTERVAL).await,
            Action::Create(body) => put(arm, request(step, body).only_if_absent()).await?,
            Action::Retry(body) => put(arm, request(step, body)).await?,
        }
    }
    Ok(Built { subnet: wanted.subnet()?, security_group })
}

fn request(step: &Step, body: &Value) -> Request {
    Request::put("put", &step.id, api::NETWORK, body.clone())
}

/// An outcome that is unknown is no error here, since the next plan reads what became of it.
async fn put(arm: &Arm, request: Request) -> Result<(), super::Error> {
    match arm.send(request).await.map(|answer| answer.operation()) {
        Ok(Some(operation)) => arm.follow(&operation, POLL_INTERVAL).await.unwrap_or(Ok(())),
        Ok(None) => Ok(()),
        // Somebody was quicker: a stranger, or our own request, whose answer was lost.
        Err(error) if error.status() == Some(StatusCode::PRECONDITION_FAILED) => Ok(()),
        Err(error) => Err(error),
    }
}

impl Wanted {
    fn subnet(&self) -> Result<ResourceId, Error> {
        let id = self.network.join(&format!("subnets/{}", self.name));
        id.map_err(|_| Error::BadName(self.name.clone()))
    }
}
