//! Pods' recent failures, from our own events, grouped by cause.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1;
use kube::api::ListParams;
use serde::Serialize;

use super::events::COMPONENT;
use super::{Cluster, Error, Event};
use crate::printable::shorten;

/// As long as Kubernetes keeps events by default.
const RECENT: SignedDuration = SignedDuration::from_hours(1);
const MAX_CAUSE: usize = 100;

#[derive(Serialize)]
pub struct Failure {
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
        counts.then(|| Failure { cause: cause(&message), count: 1, last_seen, example })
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

/// Azure's code if the message has one, or else its first clause without names and numbers.
fn cause(message: &str) -> String {
    let is_code = |word: &&str| {
        word.chars().all(|c| c.is_ascii_alphabetic())
            && word.starts_with(|c: char| c.is_ascii_uppercase())
            && word.ends_with(|c: char| c.is_ascii_lowercase())
            && word.chars().filter(char::is_ascii_uppercase).count() > 1
    };
    if let Some(code) = message.split(' ').filter_map(|word| word.strip_suffix(':')).find(is_code) {
        return code.to_owned();
    }
    let after_profile = message.strip_prefix("profile ").and_then(|rest| rest.split_once(": "));
    let clause = after_profile.map_or(message, |(_, rest)| rest).split(';').next();
    let is_particular =
        |word: &str| word.contains(|c: char| c.is_ascii_digit() || "/\"".contains(c));
    let words = clause.unwrap_or_default().split(' ');
    let words = Vec::from_iter(words.map(|word| if is_particular(word) { "…" } else { word }));
    shorten(&words.join(" "), MAX_CAUSE)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(reason: &str, minutes_ago: i64, message: &str) -> v1::Event {
        let time = Timestamp::now() - SignedDuration::from_mins(minutes_ago);
        let event = json!({
            "metadata": {}, "involvedObject": {"namespace": "shop", "name": "web"},
            "reason": reason, "message": message, "lastTimestamp": time,
        });
        serde_json::from_value(event).unwrap()
    }

    #[test]
    fn failures_that_differ_only_in_names_are_one_cause() {
        let groups = group(vec![
            event("PeerPodVMFailed", 1, "profile a: create vm podvm-a-1: SubnetIsFull: new"),
            event("PeerPodVMFailed", 9, "profile b: create vm podvm-b-2: SubnetIsFull: old"),
            event("PeerPodVMFailed", 90, "profile b: create vm podvm-b-3: SubnetIsFull: past"),
            event("PeerPodVMLost", 2, "VM podvm-a-4 stopped answering; see this"),
            event("PeerPodVMLost", 3, "VM podvm-b-5 stopped answering; see that"),
            event("PeerPodWarning", 3, "ZonalAllocationFailed: trying zone 2 next"),
        ]);
        let found = Vec::from_iter(groups.iter().map(|it| (&*it.cause, it.count)));
        assert_eq!(found, [("SubnetIsFull", 2), ("VM … stopped answering", 2)]);
        assert!(groups[0].example.ends_with("new"));
    }
}
