//! Whether this node could start a pod now, and telling those who go by that.
//!
//! [`judge`] decides, from how starts and deletions end and from checks of the node and of Azure.
//! The monitor here gathers that, and shows the result in the probes, the metric and the cluster.

mod judge;
mod node_checks;
mod relays;
mod schedule;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{error, info};

use self::judge::{Check, Judge};
pub use self::node_checks::NodeChecks;
use self::schedule::{Cause, Depth, Schedule};
use crate::azure::preflight;
use crate::clock;
use crate::cluster::{Cluster, NodeReport, RelayReport, Standing};
use crate::pool::Pool;
use crate::problem::{Blame, Outcome, Problem, Reason};
use crate::profile::Profiles;
use crate::sandbox::Sandboxes;
use crate::telemetry::Health;
use crate::tunnel::Tunnels;
use crate::vms::Vms;

const TICK: Duration = Duration::from_secs(5);
/// Between two trials of the journal and the tunnel, while both pass and no start fails.
const TRIAL_INTERVAL: Duration = Duration::from_secs(120);
/// The report is an annotation, which has a size limit.
const MAX_WARNINGS: usize = 10;

/// What a monitor watches, and whom it tells.
pub struct Services {
    pub profiles: Profiles,
    pub sandboxes: Sandboxes,
    pub vms: Arc<Vms>,
    pub pool: Arc<Pool>,
    pub checks: NodeChecks,
    pub tunnels: Tunnels,
    pub cluster: Option<Cluster>,
    pub health: Health,
}

pub struct Monitor {
    services: Services,
    judge: Mutex<Judge>,
    schedule: Mutex<Schedule>,
    alarm: Notify,
    next_trial: Mutex<Instant>,
    relays: Mutex<Vec<RelayReport>>,
    standing: watch::Sender<Standing>,
}

impl Monitor {
    /// The profiles must have had their first preflight, whose cost sets the pace of the later ones.
    pub async fn new(services: Services, preflight_requests: u32) -> Self {
        let monitor = Self {
            services,
            judge: Mutex::default(),
            schedule: Mutex::new(Schedule::new(preflight_requests)),
            alarm: Notify::new(),
            next_trial: Mutex::new(Instant::now() + clock::scaled(TRIAL_INTERVAL)),
            relays: Mutex::default(),
            standing: watch::Sender::default(),
        };
        let own = monitor.services.checks.journal_and_tunnel();
        let (own, guard, relay) = tokio::join!(own, monitor.keep_guard(), monitor.ask_relays());
        monitor.judge.lock().begin_with(Check::Guard, guard);
        monitor.judge.lock().begin_with(Check::JournalAndTunnel, own);
        monitor.judge.lock().begin_with(Check::Relay, relay);
        let handler = monitor.services.checks.runtime_handler_at_start().await;
        monitor.judge.lock().begin_with(Check::RuntimeHandler, handler);
        monitor
    }

    /// Call it only while holding the journal's lock, or two daemons speak for the node in turns.
    pub async fn tell_cluster(&self) -> Infallible {
        let Some(cluster) = &self.services.cluster else { return std::future::pending().await };
        cluster.advertise(&self.standing).await
    }

    /// Takes in how starts and deletions end. The next tick publishes what follows from that.
    pub async fn listen(self: Arc<Self>, mut outcomes: mpsc::UnboundedReceiver<Outcome>) {
        while let Some(outcome) = outcomes.recv().await {
            match &outcome {
                Outcome::StartFailed { blame: Blame::Node, .. } => {
                    *self.next_trial.lock() = Instant::now();
                }
                Outcome::StartFailed { blame, code, .. } => self.raise(code, *blame == Blame::Pod),
                Outcome::DeleteRefused { .. } => self.raise("DeleteRefused", false),
                Outcome::Started | Outcome::Booted(_) | Outcome::DeleteAccepted => {}
            }
            self.judge.lock().note(outcome);
        }
    }

    fn raise(&self, code: &'static str, may_be_pods_own: bool) {
        self.schedule.lock().raise((code, may_be_pods_own));
        self.alarm.notify_one();
    }

    pub async fn watch_node(&self) -> Infallible {
        let Services { sandboxes, vms, checks, .. } = &self.services;
        let note = |check, found| self.judge.lock().note_check(check, |it| it.note(found));
        loop {
            clock::sleep(TICK).await;
            let is_due = *self.next_trial.lock() <= Instant::now();
            if is_due || !self.judge.lock().is_clear(Check::JournalAndTunnel) {
                *self.next_trial.lock() = Instant::now() + clock::scaled(TRIAL_INTERVAL);
                note(Check::JournalAndTunnel, checks.journal_and_tunnel().await);
            }
            note(Check::Guard, self.keep_guard().await);
            note(Check::Relay, self.ask_relays().await);
            note(Check::RuntimeHandler, checks.runtime_handler());
            let stuck = vms.stuck_at_limit(sandboxes.live());
            note(Check::Limit, stuck.map(|why| Reason::DeletionsFailing.because(why)));
            self.publish();
        }
    }

    async fn keep_guard(&self) -> Option<Problem> {
        let Services { tunnels, profiles, .. } = &self.services;
        let kept = tunnels.keep_guard(profiles.default().azure.subnet_ranges()).await;
        kept.err().map(|error| Reason::TunnelUnusable.because(error))
    }

    async fn ask_relays(&self) -> Option<Problem> {
        let Services { sandboxes, checks, .. } = &self.services;
        let survey = checks.relay.survey().await;
        *self.relays.lock() = relays::describe(survey.relays, |id| sandboxes.pod_of(id));
        survey.problem.map(node_checks::relay_down)
    }

    pub async fn watch_azure(&self) -> Infallible {
        loop {
            let was_troubled = self.is_troubled();
            let cause = self.next_recheck(was_troubled).await;
            let alarms =
                if cause == Cause::Alarm { self.schedule.lock().take_alarms() } else { Vec::new() };
            self.recheck(cause).await;
            if was_troubled {
                // The known trouble explains these failures, so they must not count as false alarms.
                self.schedule.lock().take_alarms();
            } else if !self.is_troubled() {
                self.schedule.lock().note_false_alarms(alarms);
            }
            self.publish();
        }
    }

    async fn recheck(&self, cause: Cause) {
        let profiles = &self.services.profiles;
        let access = preflight::access(&profiles.default().azure.in_background()).await;
        self.judge.lock().note_check(Check::Access, |debounce| access.add_to(debounce));
        self.schedule.lock().note(Depth::Access, access.requests);
        let is_troubled = self.is_troubled();
        let depth = self.schedule.lock().depth(cause, is_troubled);
        if depth == Depth::Access || !self.judge.lock().is_clear(Check::Access) {
            return;
        }
        let broken = || profiles.all().filter(|profile| profile.problem().is_some()).count();
        let broken_before = broken();
        let requests = profiles.recheck(depth == Depth::Failed).await;
        self.schedule.lock().note(depth, requests);
        if broken() < broken_before {
            self.judge.lock().note_repair();
        }
    }

    /// One broken profile among good ones is no trouble: it may stay so for months.
    fn is_troubled(&self) -> bool {
        let profiles = &self.services.profiles;
        let has_access = self.judge.lock().is_clear(Check::Access);
        !has_access || profiles.are_in_doubt() || profiles.problem().is_some()
    }

    async fn next_recheck(&self, is_troubled: bool) -> Cause {
        let [due, soonest] =
            [!is_troubled, false].map(|is_well| self.schedule.lock().next(is_well));
        let alarm = async {
            while !self.schedule.lock().has_alarms() {
                self.alarm.notified().await;
            }
        };
        let refused_pod = async {
            sleep_until(soonest).await;
            self.services.profiles.has_turned_a_pod_away().await;
        };
        tokio::select! {
            () = sleep_until(due) => Cause::Time,
            () = alarm, if !is_troubled => Cause::Alarm,
            () = refused_pod, if !is_troubled => Cause::RefusedPod,
        }
    }

    fn problem(&self) -> Option<Problem> {
        let profiles = self.services.profiles.open().map(|it| (it.name(), it.problem()));
        self.judge.lock().problem(&Vec::from_iter(profiles))
    }

    /// Brings the probes and the metric up to date, and has the cluster told.
    pub fn publish(&self) {
        let problem = self.problem();
        let reason_before = self.standing.borrow().problem.as_ref().map(|it| it.reason);
        match &problem {
            Some(Problem { reason, message, .. }) => {
                if reason_before != Some(*reason) {
                    error!(reason = reason.name(), "this node cannot start pods: {message}");
                }
                self.services.health.set_unready(message);
            }
            None => {
                if reason_before.is_some() {
                    info!("this node can start pods again");
                }
                self.services.health.set_ready();
            }
        }
        let standing = Standing { problem, report: self.report() };
        if *self.standing.borrow() != standing {
            self.standing.send_replace(standing);
        }
    }

    pub fn report(&self) -> NodeReport {
        let vms = self.services.vms.count();
        let relays = self.relays.lock().clone();
        let mut warnings = Vec::from_iter(relays::warning(&relays));
        warnings.extend(self.services.pool.switched_off());
        warnings.truncate(MAX_WARNINGS);
        NodeReport {
            daemon_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            relays,
            pods: self.services.sandboxes.live(),
            limit: self.services.vms.options().pod_limit,
            vms: vms.all,
            warm_vms: vms.warm,
            idle_vcpus: self.services.vms.idle_vcpus(),
            stuck_deletions: vms.stuck,
            warnings,
        }
    }
}
