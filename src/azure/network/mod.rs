//! Builds the pod VMs' subnet and its outbound access.
//!
//! Nothing is remembered between runs: a plan is whatever Azure still lacks, and a tag tells our
//! resources from namesakes. So a second run does nothing, and an interrupted one resumes.

mod body;
mod cluster_ranges;
mod error;
pub(super) mod model;
mod plan;
mod range;
mod teardown;
mod wanted;

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

pub use self::cluster_ranges::cluster_ranges;
pub use self::error::Error;
pub use self::plan::{Action, Step, plan};
pub use self::teardown::{Teardown, remove};
pub use self::wanted::{Ports, Range, Wanted};
use super::{Arm, Request, ResourceId, api};
use crate::clock;

const POLL_INTERVAL: Duration = Duration::from_secs(4);
/// About a quarter of an hour.
const MOST_POLLS: usize = 225;

/// The ids that the daemon's settings need.
pub struct Built {
    pub subnet: ResourceId,
    pub security_group: Option<ResourceId>,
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
