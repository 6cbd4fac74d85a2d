//! Whether this node could start a pod now, and telling those who go by that.
//!
//! It is learnt from three sources: the relay's answers, the failures of calls that are made anyway
//! (`azure::alarms`), and a slow recheck. It shows in the probes, the metric and the cluster.

mod relays;
mod schedule;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep_until;
use tracing::{error, info};

use self::schedule::{Depth, Schedule};
use crate::azure::preflight;
use crate::clock;
use crate::cluster::{Cluster, NodeReport, RelayReport, Standing};
use crate::pool::Pool;
use crate::problem::{Debounce, Problem, Reason};
use crate::profile::Profiles;
use crate::relay::Relay;
use crate::sandbox::Sandboxes;
use crate::telemetry::Health;
use crate::vms::Vms;

const TICK: Duration = Duration::from_secs(5);
/// The report is an annotation, which has a size limit.
const MAX_WARNINGS: usize = 10;

/// What a monitor watches, and whom it tells.
pub struct Services {
    pub profiles: Profiles,
    pub sandboxes: Sandboxes,
    pub vms: Arc<Vms>,
    pub pool: Arc<Pool>,
    pub relay: Relay,
    pub cluster: Option<Cluster>,
    pub health: Health,
}

pub struct Monitor {
    services: Services,
    /// What the first preflight cost, which sets the pace of the later ones.
    preflight_requests: u32,
    /// Of the login and its role on the resource group.
    access: Mutex<Debounce>,
    relay: Mutex<Debounce>,
    relays: Mutex<Vec<RelayReport>>,
    standing: watch::Sender<Standing>,
}

/// What sets a recheck off.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Time,
    Alarm,
    /// Its profile is broken, and may have been mended since.
    RefusedPod,
}

impl Monitor {
    /// The profiles must have had their first preflight.
    pub async fn new(services: Services, preflight_requests: u32) -> Self {
        let (access, relay, relays, standing) = Default::default();
        let monitor = Self { services, preflight_requests, access, relay, relays, standing };
        let problem = monitor.ask_relay().await;
        *monitor.relay.lock() = Debounce::certain(problem);
        monitor
    }

    /// Call it only while holding the journal's lock, or two daemons speak for the node in turns.
    pub async fn tell_cluster(&self) -> Infallible {
        let Some(cluster) = &self.services.cluster else { return std::future::pending().await };
        cluster.advertise(&self.standing).await
    }

    pub async fn watch_node(&self) -> Infallible {
        loop {
            clock::sleep(TICK).await;
            let problem = self.ask_relay().await;
            self.relay.lock().note(problem);
            self.publish();
        }
    }

    async fn ask_relay(&self) -> Option<Problem> {
        let survey = self.services.relay.survey().await;
        let fix = "see the log of this node's newest peerpod-azure-relay pod, or delete that pod";
        *self.relays.lock() =
            relays::describe(survey.relays, |id| self.services.sandboxes.pod_of(id));
        survey.problem.map(|error| Reason::RelayDown.because(format!("{error}; {fix}")))
    }

    pub async fn watch_azure(&self) -> Infallible {
        let mut schedule = Schedule::new(self.preflight_requests);
        let azure = &self.services.profiles.default().azure;
        loop {
            let was_troubled = self.is_troubled();
            let cause = self.next_recheck(&schedule, was_troubled).await;

            let had_no_access = !self.access.lock().is_clear();
            let access = preflight::access(&azure.in_background()).await;
            access.add_to(&mut self.access.lock());
            schedule.note(Depth::Access, access.requests);
            if self.access.lock().is_clear() {
                if had_no_access {
                    azure.arm.alarms().clear();
                }
                if cause == Cause::Alarm || schedule.is_preflight_due() {
                    schedule.note(Depth::All, self.services.profiles.recheck(false).await);
                } else if cause == Cause::RefusedPod || self.is_troubled() {
                    schedule.note(Depth::Failed, self.services.profiles.recheck(true).await);
                }
            }
            if was_troubled {
                // That trouble explains it, so it must not pass for a false alarm afterwards.
                azure.arm.alarms().raised().now_or_never();
            } else if cause == Cause::Alarm && !self.is_troubled() {
                schedule.note_false_alarm();
            }
            self.publish();
        }
    }

    /// One broken profile among good ones is no trouble: it may stay so for months.
    fn is_troubled(&self) -> bool {
        let has_access = self.access.lock().is_clear();
        !has_access
            || self.services.profiles.are_in_doubt()
            || self.services.profiles.problem().is_some()
    }

    async fn next_recheck(&self, schedule: &Schedule, is_troubled: bool) -> Cause {
        let alarm = async {
            sleep_until(schedule.heeds_alarms_from()).await;
            self.services.profiles.default().azure.arm.alarms().raised().await;
        };
        let refused_pod = async {
            sleep_until(schedule.next(false)).await;
            self.services.profiles.has_turned_a_pod_away().await;
        };
        tokio::select! {
            () = sleep_until(schedule.next(!is_troubled)) => Cause::Time,
            () = alarm, if !is_troubled => Cause::Alarm,
            () = refused_pod, if !is_troubled => Cause::RefusedPod,
        }
    }

    fn problem(&self) -> Option<Problem> {
        let access = self.access.lock().problem();
        let refused = || self.services.profiles.default().azure.arm.alarms().problem();
        let relay = || self.relay.lock().problem();
        access.or_else(|| self.services.profiles.problem()).or_else(refused).or_else(relay)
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
        let mut warnings = self.services.pool.switched_off();
        warnings.truncate(MAX_WARNINGS);
        NodeReport {
            daemon_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            relays: self.relays.lock().clone(),
            pods: self.services.sandboxes.live(),
            limit: self.services.vms.options().pod_limit,
            vms: vms.all,
            warm_vms: vms.warm,
            stuck_deletions: vms.stuck,
            warnings,
        }
    }
}
