//! Every VM that this node answers for. It is the only writer of their records.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tracing::{error, warn};

use super::entry::{Entry, Key};
use super::ownership::{Scope, Usage};
use super::record;
use super::state::{Deletion, Event, Reason, State};
use crate::azure::{Owner, Parts, Vm};
use crate::clock;
use crate::journal::{self, Journal, v1};
use crate::pod::SandboxId;
use crate::telemetry::metrics;

type Entries = HashMap<SandboxId, Vec<Entry>>;

pub struct Ledger {
    entries: watch::Sender<Entries>,
    journal: Arc<Journal>,
    unwanted: mpsc::UnboundedSender<Key>,
    /// Up to when the VMs' time has been counted.
    metered: Mutex<Instant>,
}

impl Ledger {
    /// The receiver gets each VM once, when it stops being wanted.
    pub fn new(journal: Arc<Journal>) -> (Self, mpsc::UnboundedReceiver<Key>) {
        let (unwanted, receiver) = mpsc::unbounded_channel();
        let metered = Mutex::new(Instant::now());
        (Self { entries: watch::Sender::default(), journal, unwanted, metered }, receiver)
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
    pub fn delete_orphan(&self, vm: &Vm, owner: Owner, scope: Scope<'_>, usage: Usage) {
        let sandbox = owner.sandbox.clone();
        let key = Key { owner: Arc::new(owner), id: vm.id.clone() };
        let known = self.select(|entry| entry.is_of(&sandbox));
        let is_new = self.journal.status(&sandbox) == journal::Status::Absent;
        let joins_others = !known.is_empty()
            && known.iter().all(|it| {
                it.key.owner == key.owner && it.key.id != key.id && !it.state.is_wanted()
            });
        if !is_new && !joins_others {
            return;
        }
        warn!(%sandbox, pod = %key.owner.pod, "sweeping VM {}", vm.id.name());
        let scope = if scope == Scope::Cluster { "cluster" } else { "node" };
        metrics().swept_vms.get_or_create(&[("scope", scope)]).inc();
        if is_new {
            log(self.journal.hold(&sandbox, record::empty_record(&key.owner)));
        }
        let deletion = Deletion::of_found_vm(Parts::of(vm, true));
        let entry = Entry::new(key, State::Deleting(deletion), vm.has_data_disks);
        log(self.add(Entry { is_orphan: usage != Usage::Stopped, ..entry }));
        if is_new {
            log(self.journal.release(&sandbox));
        }
    }

    /// Moves a VM on. If this fails, what the event announces must not be done.
    pub fn try_apply(&self, key: &Key, event: Event) -> Result<(), journal::Error> {
        self.change(&key.owner.sandbox, |entries| {
            let Some(entry) = entries.iter_mut().find(|entry| entry.key == *key) else { return };
            let (was_wanted, was_kept) = (entry.state.is_wanted(), entry.state.is_kept());
            entry.state = std::mem::replace(&mut entry.state, State::Gone).after(event);
            if (was_wanted, was_kept) != (entry.state.is_wanted(), entry.state.is_kept()) {
                entry.since = Instant::now();
            }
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
        for entry in self.select(|entry| entry.is_of(sandbox) && entry.state.is_wanted()) {
            self.apply(&entry.key, Event::GivenUp { reason, at: Timestamp::now() });
        }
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
            state: entry.state.after(Event::Claimed),
            warm_sandbox: Some(warm.owner.sandbox.clone()),
            update: Some(update),
            ..entry
        });
        let removed = self.change(&warm.owner.sandbox, |all| all.retain(|it| it.key != *warm));
        added.and(removed).map(|()| true)
    }

    /// Gives up the newest unclaimed VMs that `chosen` picks until `vcpus` are freed, and returns them.
    pub fn give_up_unclaimed(&self, vcpus: u32, chosen: impl Fn(&Entry) -> bool) -> Vec<Key> {
        let mut unclaimed =
            self.select(|it| it.is_unclaimed() && it.state != State::Named && chosen(it));
        unclaimed.sort_by_key(|entry| entry.since);
        let (mut freed, mut keys) = (0, Vec::new());
        while freed < vcpus.max(1)
            && let Some(Entry { key, vcpus, .. }) = unclaimed.pop()
        {
            warn!("the warm VM {} gives way to a pod", key.id.name());
            self.give_up(&key.owner.sandbox, Reason::Unneeded);
            freed += vcpus.max(1);
            keys.push(key);
        }
        keys
    }

    /// Notes that the VM has been changed as its record asked.
    pub fn finish_update(&self, key: &Key) {
        self.note(key, |entry| entry.update = None);
        log(self.change(&key.owner.sandbox, |_| ()));
    }

    /// Starts deleting up to `count` of the kept VMs that `chosen` picks, and returns them.
    pub fn end_oldest_keeps(&self, count: usize, chosen: impl Fn(&Entry) -> bool) -> Vec<Key> {
        let mut kept = self.select(|entry| entry.state.is_kept() && chosen(entry));
        kept.sort_by_key(|entry| entry.state.deletion().map(|deletion| deletion.due));
        let keys: Vec<_> = kept.into_iter().take(count).map(|entry| entry.key).collect();
        for key in &keys {
            warn!("the kept VM {} gives way to a pod", key.id.name());
            self.apply(key, Event::KeepEnded);
        }
        keys
    }

    /// Changes what is noted beside a VM's state. The next move writes it.
    pub fn note(&self, key: &Key, note: impl FnOnce(&mut Entry)) {
        self.entries.send_modify(|all| {
            let mut entries = all.get_mut(&key.owner.sandbox).into_iter().flatten();
            if let Some(entry) = entries.find(|entry| entry.key == *key) {
                note(entry);
            }
        });
    }

    pub fn remove(&self, key: &Key) {
        log(self.change(&key.owner.sandbox, |entries| entries.retain(|entry| entry.key != *key)));
    }

    pub fn get(&self, key: &Key) -> Option<Entry> {
        self.entries.borrow().get(&key.owner.sandbox)?.iter().find(|it| it.key == *key).cloned()
    }

    pub fn select(&self, chosen: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        self.entries.borrow().values().flatten().filter(|entry| chosen(entry)).cloned().collect()
    }

    pub fn has(&self, chosen: impl Fn(&Entry) -> bool) -> bool {
        self.entries.borrow().values().flatten().any(chosen)
    }

    /// Waits until no entry is one that `chosen` picks.
    pub async fn until_none(&self, chosen: impl Fn(&Entry) -> bool) {
        self.until(|all| !all.values().flatten().any(&chosen)).await;
    }

    pub async fn until_any(&self, chosen: impl Fn(&Entry) -> bool) {
        self.until(|all| all.values().flatten().any(&chosen)).await;
    }

    /// Waits until one VM is no longer in a state that `is_still` picks.
    pub async fn until_moved_on(&self, key: &Key, is_still: impl Fn(&State) -> bool) {
        self.until(|all| {
            let mut entries = all.get(&key.owner.sandbox).into_iter().flatten();
            !entries.any(|entry| is_still(&entry.state) && entry.key == *key)
        })
        .await;
    }

    async fn until(&self, condition: impl FnMut(&Entries) -> bool) {
        // We hold the sender, so the channel cannot close.
        let _ = self.entries.subscribe().wait_for(condition).await;
    }

    /// Keeps the VM seconds and the age of the oldest deletion current between changes.
    pub async fn report(&self) -> Infallible {
        loop {
            self.until_any(|_| true).await;
            clock::sleep(Duration::from_secs(5)).await;
            self.meter();
            self.update_metrics();
        }
    }

    fn meter(&self) {
        let seconds =
            std::mem::replace(&mut *self.metered.lock(), Instant::now()).elapsed().as_secs_f64();
        let all = self.entries.borrow();
        for entry in all.values().flatten().filter(|entry| entry.state.is_billed()) {
            let Some(v1::Billing { size, profile, spot }) = entry.billing.clone() else { continue };
            if matches!(entry.state, State::Warm(_)) {
                let labels = [("profile", profile.clone())];
                metrics().warm_idle_seconds.get_or_create(&labels).inc_by(seconds);
            }
            let labels = [("size", size), ("profile", profile), ("spot", spot.to_string())];
            metrics().vm_seconds.get_or_create(&labels).inc_by(seconds);
        }
    }

    fn change(
        &self,
        sandbox: &SandboxId,
        change: impl FnOnce(&mut Vec<Entry>),
    ) -> Result<(), journal::Error> {
        self.meter();
        let mut vms = Vec::new();
        self.entries.send_modify(|all| {
            let entries = all.entry(sandbox.clone()).or_default();
            change(entries);
            vms.extend(entries.iter().map(Entry::stored));
            if entries.is_empty() {
                all.remove(sandbox);
            }
        });
        self.update_metrics();
        self.journal.update(sandbox, |record| record.vms = vms)
    }

    fn update_metrics(&self) {
        let all = self.entries.borrow();
        let pending = all.values().flatten().filter(|entry| entry.is_pending_deletion());
        metrics().pending_deletions.set(pending.clone().count() as i64);
        let oldest = pending.map(|entry| entry.since).min();
        metrics().oldest_deletion.set(oldest.map_or(0, |since| since.elapsed().as_secs() as i64));
    }
}

pub(super) fn log(outcome: Result<(), journal::Error>) {
    if let Err(error) = outcome {
        error!("{error}");
    }
}
