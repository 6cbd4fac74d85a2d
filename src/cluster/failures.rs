//! Pods' recent failures, from our own events, grouped by cause.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1;
use kube::api::ListParams;
use serde::Serialize;

use super::events::{CODE, COMPONENT};
use super::{Cluster, Error, Event};

/// As long as Kubernetes keeps events by default.
const RECENT: SignedDuration = SignedDuration::from_hours(1);

#[derive(Serialize)]
pub struct Failure {
    /// The event's code, or else its reason.
    pub cause: String,
    pub count: usize,
    pub last_seen: Timestamp,
    /// The latest one's pod and message.
    pub example: String,
}

impl Cluster {
    pub async fn own_warnings(&self) -> Result<Vec<v1::Event>, Error> {
        let ours = ListParams::default().fields(&format!("source={COMPONENT},type=Warning"));
        self.api.all().select(ours).await
    }
}

/// The most frequent first.
pub(super) fn group(events: Vec<v1::Event>) -> Vec<Failure> {
    let reasons = [Event::Failed, Event::Lost].map(|event| event.type_and_reason().1);
    let read = |event: v1::Event| {
        let (last_seen, message) = (event.last_timestamp?.0, event.message?);
        let v1::ObjectReference { namespace, name, .. } = event.involved_object;
        let example = format!("{}/{}: {message}", namespace?, name?);
        let counts = reasons.contains(&event.reason.as_deref()?)
            && Timestamp::now().duration_since(last_seen) <= RECENT;
        let cause =
            event.metadata.annotations.and_then(|mut all| all.remove(CODE)).or(event.reason)?;
        let count = event.count.and_then(|count| count.try_into().ok()).unwrap_or(1);
        counts.then_some(Failure { cause, count, last_seen, example })
    };
    let mut failures = Vec::from_iter(events.into_iter().filter_map(read));
    failures.sort_by_key(|failure| failure.last_seen);
    let mut groups = HashMap::<String, Failure>::new();
    for mut failure in failures {
        failure.count += groups.get(&failure.cause).map_or(0, |group| group.count);
        groups.insert(failure.cause.clone(), failure);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| std::cmp::Reverse((group.count, group.last_seen)));
    groups
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(reason: &str, code: Option<&str>, count: i32, minutes_ago: i64) -> v1::Event {
        let time = Timestamp::now() - SignedDuration::from_mins(minutes_ago);
        let event = json!({
            "metadata": {"annotations": code.map(|code| json!({CODE: code}))},
            "involvedObject": {"namespace": "shop", "name": "web"},
            "reason": reason, "count": count, "lastTimestamp": time,
            "message": format!("NotTheCode: {minutes_ago} minutes ago"),
        });
        serde_json::from_value(event).unwrap()
    }

    #[test]
    fn recent_failures_are_grouped_by_their_codes() {
        let groups = group(vec![
            event("PeerPodVMFailed", Some("SubnetIsFull"), 1, 1),
            event("PeerPodVMFailed", Some("SubnetIsFull"), 2, 9),
            event("PeerPodVMFailed", Some("SubnetIsFull"), 1, 90),
            event("PeerPodVMFailed", Some("CopiedVolume"), 7, 2),
            event("PeerPodVMLost", None, 1, 3),
            event("PeerPodWarning", Some("Ipv6"), 1, 3),
        ]);
        let found = Vec::from_iter(groups.iter().map(|it| (&*it.cause, it.count)));
        assert_eq!(found, [("CopiedVolume", 7), ("SubnetIsFull", 3), ("PeerPodVMLost", 1)]);
        assert!(groups[1].example.ends_with("1 minutes ago"));
    }
}
