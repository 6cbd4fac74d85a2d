//! Every VM that this node answers for. It is the only writer of their records.
//!
//! A change costs the same however many VMs there are: it touches one record, and wakes only those
//! who wait for that record or for the whole ledger.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::entry::{Entry, Key, Origin};
use super::ownership::Scope;
use super::record;
use super::state::{Deletion, Event, Reason, State};
use crate::azure::{Owner, Parts, Vm};
use crate::clock;
use crate::journal::{self, Journal, v1};
use crate::pod::SandboxId;
use crate::telemetry::metrics;

const METRICS_INTERVAL: Duration = Duration::from_secs(5);

pub struct Ledger {
    records: watch::Sender<HashMap<SandboxId, Record>>,
    /// `selftest` has none.
    journal: Option<Arc<Journal>>,
    unwanted: mpsc::UnboundedSender<Key>,
    gave_way: Mutex<HashMap<SandboxId, CancellationToken>>,
}

/// One sandbox's VMs.
struct Record {
    entries: Vec<Entry>,
    changed: watch::Sender<()>,
    /// Up to when their time has been counted.
    metered: Instant,
}

impl Ledger {
    /// The receiver gets each VM once, when it stops being wanted.
    pub fn new(journal: Option<Arc<Journal>>) -> (Self, mpsc::UnboundedReceiver<Key>) {
        let (unwanted, receiver) = mpsc::unbounded_channel();
        let (records, gave_way) = Default::default();
        (Self { records, journal, unwanted, gave_way }, receiver)
    }

    /// Takes a VM on. Its owner's record must be open.
    pub fn add(&self, entry: Entry) -> Result<(), journal::Error> {
        self.add_all(&entry.key.owner.sandbox.clone(), vec![entry])
    }

    /// Takes on VMs of one record together, so that no write of it lacks any of them.
    pub fn add_all(&self, sandbox: &SandboxId, new: Vec<Entry>) -> Result<(), journal::Error> {
        for entry in new.iter().filter(|entry| !entry.state.is_wanted()) {
            let _ = self.unwanted.send(entry.key.clone());
        }
        self.change(sandbox, |entries| entries.extend(new))
    }

    /// Takes on a VM that has no record, and deletes it as surely as any other, unless it is known
    /// already or its sandbox id has another use here.
    pub fn delete_orphan(&self, vm: &Vm, owner: Owner, scope: Scope<'_>, origin: Origin) {
        let Some(journal) = &self.journal else { return };
        let sandbox = owner.sandbox.clone();
        let key = Key { owner: Arc::new(owner), id: vm.id.clone() };
        let known = self.of(&sandbox);
        let is_new = journal.status(&sandbox) == journal::Status::Absent;
        let joins_others = !known.is_empty()
            && known.iter().all(|it| {
                it.key.owner == key.owner && it.key.id != key.id && !it.state.is_wanted()
            });
        if !is_new && !joins_others {
            return;
        }
        warn!(%sandbox, pod = %key.owner.holder.name(), "sweeping VM {}", vm.id.name());
        let scope = if scope == Scope::Cluster { "cluster" } else { "node" };
        metrics().swept_vms.get_or_create(&[("scope", scope)]).inc();
        if is_new {
            log(journal.hold(&sandbox, record::empty_record(&key.owner)));
        }
        let deletion = Deletion::of_found_vm(Parts::of(vm, true));
        let entry = Entry::new(key, State::Deleting(deletion), vm.has_data_disks);
        log(self.add(Entry { origin, ..entry }));
        if is_new {
            log(journal.release(&sandbox));
        }
    }

    /// Moves a VM on. If this fails, what the event announces must not be done.
    pub fn try_apply(&self, key: &Key, event: Event) -> Result<(), journal::Error> {
        self.change(&key.owner.sandbox, |entries| {
            let Some(entry) = entries.iter_mut().find(|entry| entry.key == *key) else { return };
            let was_wanted = entry.state.is_wanted();
            entry.state = std::mem::replace(&mut entry.state, State::Gone).after(event);
            if was_wanted && !entry.state.is_wanted() {
                let _ = self.unwanted.send(key.clone());
            }
        })
    }

    /// For a step of the clean-up, which a full disk must not stop.
    pub fn apply(&self, key: &Key, event: Event) {
        log(self.try_apply(key, event));
    }

    /// From here on the journal says that every VM of the sandbox is to go.
    pub fn give_up(&self, sandbox: &SandboxId, reason: Reason) {
        for entry in self.of(sandbox).iter().filter(|entry| entry.state.is_wanted()) {
            self.apply(&entry.key, Event::GivenUp { reason, at: Timestamp::now() });
        }
    }

    /// Frees the room or the quota of a warm or a kept VM.
    pub fn give_way(&self, key: &Key) {
        let is_kept = self.get(key).is_some_and(|entry| entry.state.is_kept());
        if let Some(signal) = self.gave_way.lock().get(&key.owner.sandbox) {
            signal.cancel();
        }
        let kind = if is_kept { "kept" } else { "warm" };
        warn!("the {kind} VM {} gives way to a pod", key.id.name());
        let given_up = Event::GivenUp { reason: Reason::Unneeded, at: Timestamp::now() };
        self.apply(key, if is_kept { Event::KeepEnded } else { given_up });
    }

    /// Fires when a VM of this record of the pool gives way. [`Self::close_warm`] ends it.
    pub fn open_warm(&self, sandbox: &SandboxId) -> CancellationToken {
        self.gave_way.lock().entry(sandbox.clone()).or_default().clone()
    }

    pub fn close_warm(&self, sandbox: &SandboxId) {
        self.gave_way.lock().remove(sandbox);
        self.give_up(sandbox, Reason::Unneeded);
    }

    /// Moves a warm VM to the record of `owner`, whose it is from then on, whatever its tags say.
    /// Returns false if it is no longer warm.
    pub fn claim(
        &self,
        warm: &Key,
        owner: Arc<Owner>,
        update: v1::Update,
    ) -> Result<bool, journal::Error> {
        let Some(entry) = self.get(warm).filter(|it| matches!(it.state, State::Warm(_))) else {
            return Ok(false);
        };
        // A crash between the two writes leaves it in both records. Neither is running, so it goes.
        let added = self.add(Entry {
            key: Key { owner, id: warm.id.clone() },
            state: entry.state.after(Event::Claimed(update)),
            origin: Origin::Claimed { warm_sandbox: warm.owner.sandbox.clone() },
            ..entry
        });
        let removed = self.change(&warm.owner.sandbox, |all| all.retain(|it| it.key != *warm));
        added.and(removed).map(|()| true)
    }

    /// Changes what is noted beside a VM's state. The next move writes it.
    pub fn note(&self, key: &Key, note: impl FnOnce(&mut Entry)) {
        self.modify(&key.owner.sandbox, |entries| {
            entries.iter_mut().find(|entry| entry.key == *key).map(note);
        });
    }

    pub fn remove(&self, key: &Key) {
        log(self.change(&key.owner.sandbox, |entries| entries.retain(|entry| entry.key != *key)));
    }

    pub fn get(&self, key: &Key) -> Option<Entry> {
        self.of(&key.owner.sandbox).into_iter().find(|entry| entry.key == *key)
    }

    pub fn of(&self, sandbox: &SandboxId) -> Vec<Entry> {
        self.records.borrow().get(sandbox).map(|it| it.entries.clone()).unwrap_or_default()
    }

    pub fn select(&self, chosen: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        entries(&self.records.borrow()).filter(|entry| chosen(entry)).cloned().collect()
    }

    pub fn count(&self, chosen: impl Fn(&Entry) -> bool) -> usize {
        entries(&self.records.borrow()).filter(|entry| chosen(entry)).count()
    }

    pub fn has(&self, chosen: impl Fn(&Entry) -> bool) -> bool {
        entries(&self.records.borrow()).any(chosen)
    }

    /// Waits until no entry is one that `chosen` picks.
    pub async fn until_none(&self, chosen: impl Fn(&Entry) -> bool) {
        // We hold the sender, so the channel cannot close.
        let _ = self.records.subscribe().wait_for(|all| !entries(all).any(&chosen)).await;
    }

    pub async fn until_any(&self, chosen: impl Fn(&Entry) -> bool) {
        let _ = self.records.subscribe().wait_for(|all| entries(all).any(&chosen)).await;
    }

    /// Waits until none of one sandbox's VMs is one that `chosen` picks.
    pub async fn until_none_of(&self, sandbox: &SandboxId, chosen: impl Fn(&Entry) -> bool) {
        let subscribe = || {
            let records = self.records.borrow();
            let record = records.get(sandbox).filter(|it| it.entries.iter().any(&chosen))?;
            Some(record.changed.subscribe())
        };
        while let Some(mut changes) = subscribe() {
            // The channel closes with the record's last VM.
            let _ = changes.changed().await;
        }
    }

    /// Waits until one VM is gone, or no longer as `is_still` says.
    pub async fn until_moved_on(&self, key: &Key, is_still: impl Fn(&Entry) -> bool) {
        self.until_none_of(&key.owner.sandbox, |entry| entry.key == *key && is_still(entry)).await;
    }

    /// Keeps the VM seconds and the age of the oldest deletion current between changes.
    pub async fn keep_metrics(&self) -> Infallible {
        loop {
            self.until_any(|_| true).await;
            clock::sleep(METRICS_INTERVAL).await;
            self.records.send_if_modified(|all| {
                all.values_mut().for_each(Record::meter);
                let pending = entries(all).filter_map(|entry| entry.state.pending_deletion());
                let oldest = pending.map(|deletion| deletion.since).min();
                metrics().oldest_deletion.set(oldest.map_or(0, |it| it.elapsed().as_secs() as i64));
                false
            });
        }
    }

    fn change(
        &self,
        sandbox: &SandboxId,
        change: impl FnOnce(&mut Vec<Entry>),
    ) -> Result<(), journal::Error> {
        let mut vms = Vec::new();
        self.modify(sandbox, |entries| {
            change(entries);
            vms.extend(entries.iter().map(Entry::stored));
        });
        self.journal.as_ref().map_or(Ok(()), |it| it.update(sandbox, |record| record.vms = vms))
    }

    fn modify(&self, sandbox: &SandboxId, change: impl FnOnce(&mut Vec<Entry>)) {
        self.records.send_modify(|all| {
            let record = all.entry(sandbox.clone()).or_insert_with(Record::new);
            record.meter();
            let pending_before = record.pending_deletions();
            change(&mut record.entries);
            record.entries.shrink_to_fit();
            metrics().pending_deletions.inc_by(record.pending_deletions() - pending_before);
            if metrics().pending_deletions.get() == 0 {
                metrics().oldest_deletion.set(0);
            }
            record.changed.send_replace(());
            if record.entries.is_empty() {
                all.remove(sandbox);
            }
        });
    }
}

impl Record {
    fn new() -> Self {
        Self { entries: Vec::new(), changed: watch::Sender::default(), metered: Instant::now() }
    }

    fn pending_deletions(&self) -> i64 {
        self.entries.iter().filter_map(|entry| entry.state.pending_deletion()).count() as i64
    }

    fn meter(&mut self) {
        let seconds = std::mem::replace(&mut self.metered, Instant::now()).elapsed().as_secs_f64();
        for entry in self.entries.iter().filter(|entry| entry.state.is_billed()) {
            let Some(v1::Billing { size, profile, spot }) = entry.machine.billing.clone() else {
                continue;
            };
            if matches!(entry.state, State::Warm(_)) {
                let labels = [("profile", profile.clone())];
                metrics().warm_idle_seconds.get_or_create(&labels).inc_by(seconds);
            }
            let labels = [("size", size), ("profile", profile), ("spot", spot.to_string())];
            metrics().vm_seconds.get_or_create(&labels).inc_by(seconds);
        }
    }
}

fn entries(records: &HashMap<SandboxId, Record>) -> impl Iterator<Item = &Entry> {
    records.values().flat_map(|record| &record.entries)
}

pub(super) fn log(outcome: Result<(), journal::Error>) {
    if let Err(error) = outcome {
        error!("{error}");
    }
}
