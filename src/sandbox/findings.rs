//! Makes findings visible: the shim passes on little of an error, and counts nothing.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use super::error::{Error, Status};
use super::record::Tunnel;
use crate::admission::{self, Finding};
use crate::clock;
use crate::cluster::{Cluster, Event, Reporter};
use crate::pod::{Code, Effect, PodName};
use crate::telemetry::metrics;
use crate::tunnel::{self, Tunnels};

/// A series that first appears at 1 shows no increase.
pub(super) fn count_from_zero() {
    for &code in Code::ALL.iter().filter(|code| code.effect() != Effect::Warns) {
        count_refusal(Status::of(code), code.name(), 0);
    }
    use Status::*;
    for status in [Invalid, Blocked, Exhausted, Unavailable, Internal] {
        count_refusal(status, status.code(), 0);
    }
}

fn count_refusal(status: Status, code: &'static str, by: u64) {
    let reason = match status {
        Status::Invalid | Status::NotFound | Status::AlreadyExists => "invalid",
        Status::Blocked => "blocked",
        Status::Exhausted => "exhausted",
        Status::Unavailable | Status::TimedOut | Status::Cancelled => "unavailable",
        Status::Internal => "internal",
    };
    metrics().refused_creates.get_or_create(&[("reason", reason), ("code", code)]).inc_by(by);
}

/// Reports a CreateVM that failed.
pub(super) fn report_refusal(error: &Error, pod: Option<PodName>, cluster: Option<&Cluster>) {
    let mut events = Vec::new();
    match error {
        Error::Cancelled(_) => return,
        Error::Refused(findings) => {
            for finding in findings {
                count_refusal(Status::of(finding.code), finding.code.name(), 1);
                events.push((finding.code.name(), finding.to_string()));
            }
        }
        _ => {
            let status = error.status();
            count_refusal(status, status.code(), 1);
            events.push((status.code(), error.to_string()));
        }
    }
    if let Some((cluster, name)) = cluster.cloned().zip(pod) {
        // The caller does not wait for a slow API server. With no Pod there is nobody to tell.
        tokio::spawn(async move {
            let Ok((pod, _)) = cluster.pod(&name).await else { return };
            for (code, message) in events {
                cluster.event(&pod, Event::Failed, Some(code), &message);
            }
        });
    }
}

pub(super) fn report_warning(reporter: &Reporter, finding: &Finding) {
    reporter.report_with_code(Event::Warning, finding.code.name(), &finding.to_string());
}

/// Warns of rules and networks that appear in a running pod's namespace, as an ambient mesh's do.
pub(super) async fn watch_network(
    tunnels: &Tunnels,
    tunnel: Option<&Tunnel>,
    interval: Duration,
    reporter: &Reporter,
) -> Infallible {
    /// Agents that act on each new pod have done so by then.
    const FIRST_CHECK: Duration = Duration::from_secs(15);
    let Some(Tunnel { netns, interface }) = tunnel else { return std::future::pending().await };
    let mut reported = Vec::<Finding>::new();
    clock::sleep(FIRST_CHECK).await;
    loop {
        match Box::pin(tunnels.differences(netns, interface)).await {
            Ok(differences) => {
                let findings = admission::recheck_network(differences);
                for finding in findings.iter().filter(|it| !reported.contains(*it)) {
                    report_warning(reporter, finding);
                }
                reported = findings;
            }
            Err(tunnel::Error::Gone(_)) => {}
            Err(error) => warn!("cannot look for new rules in the pod's network: {error}"),
        }
        sleep(clock::jittered(interval)).await;
    }
}
