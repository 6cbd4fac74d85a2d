//! Makes a refused CreateVM visible: the shim passes on little of the error, and counts nothing.

use super::Error;
use crate::cluster::{Cluster, Event};
use crate::pod::PodName;
use crate::telemetry::metrics;

const REASONS: [&str; 5] = ["invalid", "blocked", "exhausted", "unavailable", "internal"];

/// A series that first appears at 1 shows no increase.
pub(super) fn count_from_zero() {
    for reason in REASONS {
        drop(metrics().refused_creates.get_or_create(&[("reason", reason)]));
    }
}

pub(super) fn report(error: &Error, pod: Option<PodName>, cluster: Option<&Cluster>) {
    let [invalid, blocked, exhausted, unavailable, internal] = REASONS;
    let reason = match error {
        Error::Invalid(_) | Error::NotFound(_) | Error::AlreadyExists(_) => invalid,
        Error::Blocked(_) => blocked,
        Error::Exhausted(_) => exhausted,
        Error::Unavailable(_) | Error::TimedOut(_) => unavailable,
        Error::Internal(_) => internal,
        Error::Cancelled(_) => return,
    };
    metrics().refused_creates.get_or_create(&[("reason", reason)]).inc();
    if let Some((cluster, name)) = cluster.cloned().zip(pod) {
        let message = error.to_string();
        // The caller does not wait for a slow API server. With no Pod there is nobody to tell.
        tokio::spawn(async move {
            if let Ok((pod, _)) = cluster.pod(&name).await {
                cluster.event(&pod, Event::Failed, message);
            }
        });
    }
}
