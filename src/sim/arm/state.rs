//! Everything that the simulated Azure knows, and the agenda by which it changes over time.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::buckets::Bucket;
use super::disks::Disk;
use super::entra::Token;
use super::faults::Order;
use super::id::Id;
use super::log::Log;
use super::nics::{Nic, PublicIp};
use super::operations::Operation;
use super::store::Store;
use super::vm::Vm;
use super::{Machines, Scenario};

type Event = Box<dyn FnOnce(&mut State) + Send>;

pub struct State {
    pub scenario: Scenario,
    pub machines: Arc<dyn Machines>,
    pub random: fastrand::Rng,

    pub vms: BTreeMap<Id, Vm>,
    pub nics: BTreeMap<Id, Nic>,
    pub public_ips: BTreeMap<Id, PublicIp>,
    pub disks: BTreeMap<Id, Disk>,
    pub store: Store,
    pub operations: HashMap<String, Operation>,
    /// When each VM that has gone went.
    pub departed: BTreeMap<Id, f64>,

    pub tokens: HashMap<String, Token>,
    /// The client id behind the request that is being answered.
    pub caller: String,
    pub buckets: HashMap<String, Bucket>,
    pub orders: Vec<Order>,
    pub log: Log,
    pub violations: Vec<String>,

    this: Weak<Mutex<Self>>,
    epoch: Instant,
    /// By due time and then by arrival, so that a busy machine cannot reorder events.
    agenda: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
}

impl State {
    pub fn shared(scenario: Scenario, machines: Arc<dyn Machines>) -> Arc<Mutex<Self>> {
        Arc::new_cyclic(|this| {
            Mutex::new(Self {
                random: fastrand::Rng::with_seed(scenario.seed),
                store: super::seed::store(&scenario),
                scenario,
                machines,
                vms: BTreeMap::new(),
                nics: BTreeMap::new(),
                public_ips: BTreeMap::new(),
                disks: BTreeMap::new(),
                operations: HashMap::new(),
                departed: BTreeMap::new(),
                tokens: HashMap::new(),
                caller: String::new(),
                buckets: HashMap::new(),
                orders: Vec::new(),
                log: Log::default(),
                violations: Vec::new(),
                this: this.clone(),
                epoch: Instant::now(),
                agenda: BTreeMap::new(),
                scheduled: 0,
            })
        })
    }

    /// Seconds of Azure's time since the simulator started.
    pub fn now(&self) -> f64 {
        self.epoch.elapsed().as_secs_f64() * self.scale()
    }

    /// How long `seconds` of Azure's time take by the clock. Capped, so that adding it is safe.
    pub fn real(&self, seconds: f64) -> Duration {
        const YEAR: f64 = 365.0 * 24.0 * 3600.0;
        Duration::try_from_secs_f64((seconds / self.scale()).min(YEAR)).unwrap_or_default()
    }

    fn scale(&self) -> f64 {
        self.scenario.time_scale.max(1).into()
    }

    /// Has `event` happen after `seconds` of Azure's time.
    pub fn after(&mut self, seconds: f64, event: impl FnOnce(&mut Self) + Send + 'static) {
        let due = Instant::now() + self.real(seconds);
        self.scheduled += 1;
        self.agenda.insert((due, self.scheduled), Box::new(event));
        let this = self.this.clone();
        tokio::spawn(async move {
            tokio::time::sleep_until(due.into()).await;
            if let Some(state) = this.upgrade() {
                state.lock().catch_up();
            }
        });
    }

    /// Lets everything happen that is due.
    pub fn catch_up(&mut self) {
        while let Some(next) = self.agenda.first_entry()
            && next.key().0 <= Instant::now()
        {
            next.remove()(self);
        }
    }

    pub fn guid(&mut self) -> String {
        let bytes = self.random.u128(..).to_be_bytes();
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    }
}
