//! A model of what Azure holds under one VM's name. It fails the test if asked to do harm.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::azure::{Error, PartKind, PartStatus, Parts, Removal, ResourceId};
use crate::vms::cloud::{Cloud, Sighting, Withheld};

pub struct Model {
    pub seed: u64,
    pub rng: RefCell<Rng>,
    /// Until when the pod, or `KEEP_FAILED_VMS`, needs the VM.
    pub needed_until: Cell<Option<Instant>>,
    /// The share of calls that go wrong, in percent.
    pub fault_rate: Cell<u8>,
    id: ResourceId,
    held: RefCell<Held>,
}

#[derive(Default)]
struct Held {
    vm: Option<Vm>,
    /// Parts that have outlived their VM.
    loose: Vec<ResourceId>,
    late_put_at: Option<Instant>,
    vms_made: u32,
}

struct Vm {
    is_ours: bool,
    parts: Parts,
    deletion: Option<Operation>,
}

#[derive(Clone, Copy)]
pub struct Operation {
    ends_at: Instant,
    succeeds: bool,
}

impl Model {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            rng: Rng::with_seed(seed).into(),
            needed_until: Some(Instant::now() + Duration::from_hours(1000)).into(),
            fault_rate: 30.into(),
            id: "/vms/a".parse().unwrap(),
            held: RefCell::default(),
        }
    }

    pub fn chance(&self, percent: u8) -> bool {
        self.rng.borrow_mut().u8(..100) < percent
    }

    pub fn seconds(&self, most: u64) -> Duration {
        Duration::from_secs(self.rng.borrow_mut().u64(..=most))
    }

    /// A PUT takes effect, unless the name is taken. Each NIC gets a name of its own.
    pub fn put(&self, is_ours: bool) -> Option<Parts> {
        let mut held = self.held.borrow_mut();
        if held.vm.is_some() {
            return None;
        }
        held.vms_made += 1;
        let id = |kind: &str, number: u32| format!("/{kind}/{number}").parse().ok();
        let parts = Parts {
            nic: id("nics", held.vms_made),
            os_disk: id("disks", 0),
            public_ip: id("ips", held.vms_made),
        };
        held.loose.retain(|loose| Some(loose) != parts.os_disk.as_ref());
        held.vm = Some(Vm { is_ours, parts: parts.clone(), deletion: None });
        Some(parts)
    }

    pub fn put_late(&self) {
        self.held.borrow_mut().late_put_at = Some(Instant::now() + self.seconds(590));
    }

    pub fn retag(&self) {
        self.catch_up();
        if let Some(vm) = self.held.borrow_mut().vm.as_mut().filter(|vm| vm.deletion.is_none()) {
            vm.is_ours = false;
        }
    }

    /// Whether nothing of ours is left, and nothing is on its way.
    pub fn is_clean(&self) -> bool {
        self.catch_up();
        let held = self.held.borrow();
        held.loose.is_empty()
            && held.vm.as_ref().map_or(held.late_put_at.is_none(), |vm| !vm.is_ours)
    }

    fn catch_up(&self) {
        let now = Instant::now();
        let mut held = self.held.borrow_mut();
        let ended = held.vm.as_mut().and_then(|vm| vm.deletion.take_if(|it| it.ends_at <= now));
        if let Some(vm) = held.vm.take_if(|_| ended.is_some_and(|it| it.succeeds)) {
            held.loose.extend(ids(&vm.parts).filter(|_| self.chance(20)).cloned());
        }
        if held.late_put_at.take_if(|at| *at <= now).is_some() {
            drop(held);
            self.put(true);
        }
    }

    /// A call can fail before or after it takes effect, and the daemon can die before the answer.
    async fn call<T>(&self, effect: impl FnOnce(&mut Held) -> T) -> Result<T, Error> {
        self.catch_up();
        let is_faulty = self.chance(self.fault_rate.get());
        let answer = (!is_faulty || self.chance(50)).then(|| effect(&mut self.held.borrow_mut()));
        if is_faulty && self.chance(10) {
            std::future::pending().await
        }
        answer.filter(|_| !is_faulty).ok_or_else(failure)
    }

    fn assert_unneeded(&self) {
        let is_needed = self.needed_until.get().is_some_and(|until| Instant::now() < until);
        assert!(!is_needed, "seed {}: a DELETE was sent for a VM that is needed", self.seed);
    }
}

impl Cloud for Model {
    type Operation = Operation;

    fn vm(&self) -> &ResourceId {
        &self.id
    }

    async fn read_vm(&self) -> Result<Option<Sighting>, Error> {
        self.call(|held| {
            held.vm.as_ref().map(|vm| Sighting {
                is_ours: vm.is_ours,
                is_deleting: vm.deletion.is_some(),
                has_data_disks: false,
                parts: vm.parts.clone(),
            })
        })
        .await
    }

    /// The model's VMs go only by a DELETE, which follows a read.
    async fn find_parts(&self) -> Result<Vec<Parts>, Error> {
        self.call(|_| Vec::new()).await
    }

    async fn delete_vm(&self, _force: bool) -> Result<Result<Removal<Operation>, Withheld>, Error> {
        if self.chance(self.fault_rate.get() / 3) {
            return Ok(Err(Withheld::InDoubt));
        }
        self.assert_unneeded();
        self.call(|held| {
            let Some(vm) = &mut held.vm else { return Removal::Done };
            assert!(vm.is_ours, "seed {}: someone else's VM was deleted", self.seed);
            let operation = *vm.deletion.get_or_insert_with(|| Operation {
                ends_at: Instant::now() + self.seconds(30),
                succeeds: !self.chance(self.fault_rate.get()),
            });
            Removal::Begun(self.chance(80).then_some(operation))
        })
        .await
        .map(Ok)
    }

    async fn read_part(&self, kind: PartKind, id: &ResourceId) -> Result<PartStatus, Error> {
        self.call(|held| match held.user_of(id) {
            Some(Vm { parts: Parts { nic: Some(nic), .. }, .. }) if kind == PartKind::PublicIp => {
                PartStatus::Attached(nic.clone())
            }
            Some(_) => PartStatus::Attached(self.id.clone()),
            None if held.loose.contains(id) => PartStatus::Unattached,
            None => PartStatus::Gone,
        })
        .await
    }

    async fn delete_part(&self, _: PartKind, id: &ResourceId) -> Result<Removal<Operation>, Error> {
        self.assert_unneeded();
        self.call(|held| {
            if let Some(vm) = held.user_of(id) {
                assert!(vm.is_ours, "seed {}: a DELETE was sent for someone's {id}", self.seed);
                return Err(failure());
            }
            held.loose.retain(|loose| loose != id);
            Ok(if self.chance(50) { Removal::Done } else { Removal::Begun(None) })
        })
        .await?
    }

    async fn poll(&self, operation: &Operation) -> Result<Option<Result<(), Error>>, Error> {
        let outcome = || operation.succeeds.then_some(()).ok_or_else(failure);
        self.call(|_| (operation.ends_at <= Instant::now()).then(outcome)).await
    }
}

impl Held {
    fn user_of(&self, part: &ResourceId) -> Option<&Vm> {
        self.vm.as_ref().filter(|vm| ids(&vm.parts).any(|id| id == part))
    }
}

fn ids(parts: &Parts) -> impl Iterator<Item = &ResourceId> {
    [&parts.nic, &parts.os_disk, &parts.public_ip].into_iter().flatten()
}

fn failure() -> Error {
    Error::Unanswered { call: String::new(), cause: String::new(), sent: true }
}
