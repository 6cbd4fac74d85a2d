//! Builds the pod VMs' subnet, its security group and its outbound access.
//!
//! Nothing is remembered between runs: a plan is whatever Azure still lacks, and a tag tells our
//! resources from namesakes. So a second run does nothing, and an interrupted one resumes.

mod body;
mod clusters;
mod error;
pub(super) mod model;
mod plan;
mod range;
mod security_group;
mod teardown;
mod wanted;

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

pub use self::clusters::{Clusters, clusters};
pub use self::error::Error;
use self::plan::Plan;
pub use self::plan::{Action, Step, plan};
pub use self::teardown::{Teardown, remove};
pub use self::wanted::{Ports, Range, Wanted};
use super::{Arm, Request, api};
use crate::clock;

const POLL_INTERVAL: Duration = Duration::from_secs(4);
/// About a quarter of an hour.
const MOST_POLLS: usize = 225;
const MOST_UPDATES: usize = 3;

/// Builds what is lacking, announcing each step. Returns the last plan, in which all is kept.
pub async fn set_up(
    arm: &Arm,
    wanted: &Wanted,
    announce: impl FnMut(&Step),
) -> Result<Plan, Error> {
    let mut latest = plan(arm, wanted).await?;
    let Err(cause) = carry_out(arm, wanted, &mut latest, announce).await else { return Ok(latest) };
    let billed = latest.billed_in_vain().join(" and ");
    if billed.is_empty() {
        return Err(cause);
    }
    let (network, name) = (wanted.network.clone(), wanted.name.clone());
    Err(Error::Unfinished { cause: Box::new(cause), billed, network, name })
}

async fn carry_out(
    arm: &Arm,
    wanted: &Wanted,
    latest: &mut Plan,
    mut announce: impl FnMut(&Step),
) -> Result<(), Error> {
    let (mut index, mut polls, mut updates) = (0, 0, 0);
    while let Some(step) = latest.steps.get(index) {
        if polls == 0 {
            announce(step);
        } else if matches!(step.action, Action::Retry(_)) || polls == MOST_POLLS {
            return Err(Error::Unsettled { id: step.id.clone(), state: step.state.clone() });
        }
        polls += 1;
        match &step.action {
            Action::Keep => (index, polls, updates) = (index + 1, 0, 0),
            Action::Wait => clock::sleep(POLL_INTERVAL).await,
            Action::Create(body) => put(arm, request(step, body).only_if_absent()).await?,
            Action::Retry(body) => put(arm, request(step, body)).await?,
            Action::Update { .. } if updates == MOST_UPDATES => {
                let state = "changed back by something else".to_owned();
                return Err(Error::Unsettled { id: step.id.clone(), state });
            }
            Action::Update { body, etag } => {
                updates += 1;
                put(arm, request(step, body).only_if_unchanged(etag.clone())).await?;
            }
        }
        // Each part is planned again just before its turn, since the one before took a while.
        *latest = plan(arm, wanted).await?;
    }
    Ok(())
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
