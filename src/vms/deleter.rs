//! Gives each unwanted VM a task that sees it to its end: serial log, keep, deletion, PeerPod.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};
use tracing::{Instrument, error_span, warn};

use super::blame;
use super::cloud::{AzureVm, Cloud, Limits};
use super::delete::{self, Tracker};
use super::entry::{Entry, Key, Origin, PeerPod};
use super::ledger::Ledger;
use super::ownership::Review;
use super::peer_pod;
use super::state::{Event, State};
use crate::azure::Arm;
use crate::cluster::Cluster;
use crate::problem::{Outcome, Outcomes};
use crate::{clock, printable, task};

const SERIAL_LOG_LIMIT: Duration = Duration::from_secs(10);
const SERIAL_LOG_BYTES: usize = 64 << 10;
const SERIAL_LOG_LINES: usize = 30;
/// How often a kept VM is read, in case someone has deleted it.
const KEPT_CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Deleter {
    ledger: Arc<Ledger>,
    arm: Arm,
    cluster: Option<Cluster>,
    outcomes: Outcomes,
    /// Unset where no sweep runs.
    review: Option<Arc<dyn Review>>,
    limits: Limits,
}

impl Deleter {
    pub fn new(
        ledger: Arc<Ledger>,
        arm: Arm,
        cluster: Option<Cluster>,
        outcomes: Outcomes,
        review: Option<Arc<dyn Review>>,
    ) -> Self {
        Self { ledger, arm, cluster, outcomes, review, limits: Limits::new() }
    }

    pub async fn run(self, mut unwanted: UnboundedReceiver<Key>) -> Infallible {
        let this = Arc::new(self);
        let mut deletions = JoinSet::new();
        loop {
            tokio::select! {
                Some(key) = unwanted.recv() => {
                    let span = error_span!(parent: None, "vm", sandbox = %key.owner.sandbox, pod = %key.owner.holder.name());
                    let this = this.clone();
                    let finish = async move { task::restarting(|| this.finish(&key)).await };
                    deletions.spawn(finish.instrument(span));
                }
                Some(_) = deletions.join_next() => {}
                else => std::future::pending().await,
            }
        }
    }

    async fn finish(&self, key: &Key) {
        let Some(entry) = self.ledger.get(key) else { return };
        let cloud = AzureVm {
            arm: &self.arm,
            limits: &self.limits,
            id: &key.id,
            owners: &entry.owners(),
            review: self.review.as_deref().filter(|_| entry.origin == Origin::Swept),
        };
        if entry.state.deletion().is_some_and(|deletion| deletion.wants_serial_log) {
            self.save_serial_log(key).await;
        }
        let delete = async {
            self.keep(&cloud, key).await;
            delete::until_gone(&cloud, &InLedger(self, key)).await;
        };
        tokio::join!(delete, peer_pod::release(&self.ledger, key, self.cluster.as_ref()));
        self.ledger.remove(key);
    }

    /// Returns when the VM is no longer kept.
    async fn keep(&self, cloud: &impl Cloud, key: &Key) {
        let Some(Entry { state: State::Kept { until, .. }, .. }) = self.ledger.get(key) else {
            return;
        };
        let deleted_by_hand = async {
            loop {
                clock::sleep(clock::jittered(KEPT_CHECK_INTERVAL)).await;
                if cloud.read_vm().await.is_ok_and(|vm| vm.is_none_or(|vm| !vm.is_ours)) {
                    break;
                }
            }
        };
        tokio::select! {
            () = sleep_until(until) => {}
            () = deleted_by_hand => {}
            () = self.ledger.until_moved_on(key, |entry| entry.state.is_kept()) => {}
        }
        self.ledger.apply(key, Event::KeepEnded);
    }

    /// Logs the end of the serial log. It is best effort, and must not hold up the deletion.
    async fn save_serial_log(&self, key: &Key) {
        let read = self.arm.serial_log(&key.id, SERIAL_LOG_BYTES);
        match timeout(clock::limit(SERIAL_LOG_LIMIT), read).await {
            Ok(Ok(log)) => {
                let lines: Vec<&str> = log.text.lines().collect();
                for line in &lines[lines.len().saturating_sub(SERIAL_LOG_LINES)..] {
                    warn!("serial log of {}: {:.300}", key.id.name(), printable::one_line(line));
                }
            }
            Ok(Err(error)) => warn!("cannot read the serial log: {error}"),
            Err(_) => warn!("cannot read the serial log: Azure did not answer in time"),
        }
    }
}

struct InLedger<'a>(&'a Deleter, &'a Key);

impl Tracker for InLedger<'_> {
    fn state(&self) -> State {
        self.0.ledger.get(self.1).map_or(State::Gone, |entry| entry.state)
    }

    fn apply(&self, event: Event) {
        match event {
            Event::DeleteAccepted => self.0.outcomes.report(Outcome::DeleteAccepted),
            Event::Spared | Event::SeenAsAnothers(_) => self.0.ledger.note(self.1, |entry| {
                if entry.origin == Origin::Swept {
                    entry.peer_pod = PeerPod::Theirs;
                }
            }),
            _ => {}
        }
        self.0.ledger.apply(self.1, event);
    }

    fn note_failure(&self, error: &delete::Error) {
        if let (delete::Error::Azure(error), State::Deleting(_)) = (error, self.state())
            && let Some(outcome) = blame::of_deletion(self.1.id.name(), error)
        {
            self.0.outcomes.report(outcome);
        }
    }
}
