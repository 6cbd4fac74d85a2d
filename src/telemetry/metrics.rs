//! The Prometheus metrics. Every label takes its values from a small set that no pod can add to.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

type Label = [(&'static str, &'static str); 1];
type Labels<const N: usize> = [(&'static str, String); N];

const START_BUCKETS: [f64; 14] =
    [0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 300.0, 600.0];

pub struct Metrics {
    pub sandboxes: Family<Label, Gauge>,
    pub start_seconds: Family<Labels<2>, Histogram, fn() -> Histogram>,
    starts: Family<Labels<2>, Counter>,
    pub refused_creates: Family<[(&'static str, &'static str); 2], Counter>,
    pub vm_seconds: Family<Labels<3>, Counter<f64, AtomicU64>>,
    pub warm_vms: Family<Labels<2>, Gauge>,
    pub warm_hits: Family<Labels<1>, Counter>,
    pub warm_misses: Family<Labels<2>, Counter>,
    pub warm_refusals: Family<Labels<1>, Counter>,
    pub warm_idle_seconds: Family<Labels<1>, Counter<f64, AtomicU64>>,
    pub update_failures: Counter,
    pub lost_sandboxes: Counter,
    pub arm_requests: Family<Labels<2>, Counter>,
    pub arm_throttled: Counter,
    pub arm_throttle_wait: Counter<f64, AtomicU64>,
    pub azure_failures: Family<Label, Counter>,
    pub pending_deletions: Gauge,
    pub oldest_deletion: Gauge,
    pub swept_vms: Family<Label, Counter>,
    pub task_ends: Family<Label, Counter>,
    pub(super) panics: Counter,
    pub(super) dropped_log_lines: Counter,
    pub(super) ready: Gauge,
    tasks: Gauge,
    registry: Registry,
}

/// The process's metrics.
pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

impl Metrics {
    fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("peerpod");
        let r = &mut registry;
        let start_seconds: Family<_, _, fn() -> Histogram> =
            Family::new_with_constructor(|| Histogram::new(START_BUCKETS));
        r.register(
            "start_seconds",
            "Time that ready pods took to start, by phase",
            start_seconds.clone(),
        );
        let metrics = Self {
            sandboxes: add(r, "sandboxes", "Sandboxes by state"),
            start_seconds,
            starts: add(r, "starts", "Starts by outcome"),
            refused_creates: add(
                r,
                "refused_creates",
                "CreateVM calls that were refused, once for each code",
            ),
            vm_seconds: add(r, "vm_seconds", "Time that pod VMs have existed"),
            warm_vms: add(r, "warm_vms", "VMs in the pool, by state"),
            warm_hits: add(r, "warm_hits", "Pods that got a warm VM"),
            warm_misses: add(
                r,
                "warm_misses",
                "Pods that found no VM ready despite a pool, by reason",
            ),
            warm_refusals: add(r, "warm_refusals", "Warm VMs whose guest refused its pod"),
            warm_idle_seconds: add(r, "warm_idle_seconds", "Time that warm VMs have waited"),
            update_failures: add(
                r,
                "vm_update_failures",
                "Failures to retag a VM or erase its userData",
            ),
            lost_sandboxes: add(
                r,
                "lost_sandboxes",
                "Running sandboxes whose VM stopped answering",
            ),
            arm_requests: add(r, "arm_requests", "Requests to Azure Resource Manager"),
            arm_throttled: add(r, "arm_throttled", "Requests that Azure throttled"),
            arm_throttle_wait: add(
                r,
                "arm_throttle_wait_seconds",
                "Time that requests were held back",
            ),
            azure_failures: add(
                r,
                "azure_failures",
                "VMs that Azure refused or failed, by its code",
            ),
            pending_deletions: add(
                r,
                "pending_deletions",
                "Deletions that Azure has yet to confirm",
            ),
            oldest_deletion: add(
                r,
                "oldest_deletion_seconds",
                "Age of the oldest pending deletion",
            ),
            swept_vms: add(r, "swept_vms", "Orphaned VMs that a sweep deleted"),
            task_ends: add(r, "task_ends", "Background tasks that a bug has ended"),
            panics: add(r, "panics", "Bugs that ended a sandbox or a call"),
            dropped_log_lines: add(r, "dropped_log_lines", "Log lines that could not be written"),
            ready: add(r, "ready", "Whether the daemon can take new pods"),
            tasks: add(r, "tasks", "Tasks alive in the runtime"),
            registry,
        };
        // A series that first appears at 1 shows no increase, so an alert would miss the first event.
        for scope in ["node", "cluster"] {
            drop(metrics.swept_vms.get_or_create(&[("scope", scope)]));
        }
        metrics
    }

    pub fn starts_of(&self, profile: &str, outcome: &str) -> Counter {
        let labels = [("outcome", outcome.to_owned()), ("profile", profile.to_owned())];
        self.starts.get_or_create(&labels).clone()
    }

    /// In the Prometheus text format, which every scraper reads and `promtool` can check.
    pub(super) fn encode(&self) -> Result<String, std::fmt::Error> {
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        self.tasks.set(tasks.try_into().unwrap_or(i64::MAX));
        let mut text = String::new();
        prometheus_client::encoding::prometheus_text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
