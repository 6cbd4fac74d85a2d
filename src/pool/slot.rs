//! One place in a pool, with the task that fills it and then checks its VM.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, error_span, info, warn};

use super::boot::{GaveWay, boot};
use super::policy::Policy;
use super::shape::Shape;
use super::stored;
use super::vm::{Guest, WarmVm};
use crate::azure::Owner;
use crate::clock;
use crate::journal::v1;
use crate::profile::Profile;
use crate::telemetry::metrics;
use crate::tunnel::Tunnels;
use crate::vms::{ClusterId, Progress, Vms, Wait, WarmRecord};

const REVIEW_INTERVAL: Duration = Duration::from_secs(300);

/// What the tasks of one profile's slots work with.
pub struct Keeper {
    pub vms: Arc<Vms>,
    pub tunnels: Tunnels,
    pub profile: Arc<Profile>,
    pub policy: Mutex<Policy>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Ready,
    /// A pod would wait for images that it may not need, for longer than a boot takes.
    Pulling,
    /// Azure has accepted it, so it is ahead of any VM that a pod could ask for.
    Booting,
    /// It has been silent for longer than any boot takes.
    Overdue,
    Unanswered,
    Ended,
}

/// Dropping it gives its VM up.
pub struct Slot {
    pub shape: Arc<Shape>,
    /// Empty while the VM boots.
    vm: watch::Sender<Option<WarmVm>>,
    progress: Arc<Progress>,
    taken: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// The task's side of a slot.
struct Life {
    keeper: Arc<Keeper>,
    shape: Arc<Shape>,
    vm: watch::Sender<Option<WarmVm>>,
    progress: Arc<Progress>,
    taken: CancellationToken,
}

impl Slot {
    pub fn boot(keeper: &Arc<Keeper>, shape: Arc<Shape>) -> Self {
        Self::spawn(keeper, shape, |life| async move {
            if let Some(vm) = Box::pin(life.boot()).await {
                life.keep(vm).await;
            }
        })
    }

    /// For a VM that the last daemon has left.
    pub fn adopt(keeper: &Arc<Keeper>, shape: Arc<Shape>, vm: (WarmRecord, v1::Warm)) -> Self {
        let (record, warm) = vm;
        let vni = keeper.tunnels.reserve_again(warm.vni);
        let slot = Self::spawn(keeper, shape, |life| async move {
            let read = stored::read((record, warm, vni), &life.keeper.profile, &life.shape);
            match Box::pin(read).await {
                Ok(vm) => {
                    match Box::pin(life.why_outdated(&vm.record.owner, &vm.guest, &vm.size)).await {
                        None => life.keep(vm).await,
                        Some(why) => info!("replacing the warm VM {}: {why}", vm.id.name()),
                    }
                }
                Err(error) => warn!("replacing a warm VM of the last daemon: {error:#}"),
            }
        });
        slot.progress.wait_for(Wait::Guest);
        slot
    }

    fn spawn<F>(keeper: &Arc<Keeper>, shape: Arc<Shape>, live: impl FnOnce(Life) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (vm, progress) = (watch::Sender::new(None), Arc::<Progress>::default());
        let taken = CancellationToken::new();
        let life = Life {
            keeper: keeper.clone(),
            shape: shape.clone(),
            vm: vm.clone(),
            progress: progress.clone(),
            taken: taken.clone(),
        };
        let span = error_span!(parent: None, "pool", profile = keeper.profile.name());
        let task = AbortOnDropHandle::new(tokio::spawn(live(life).instrument(span)));
        Self { shape, vm, progress, taken, task }
    }

    pub fn stage(&self) -> Stage {
        match self.progress.wait() {
            _ if self.task.is_finished() => Stage::Ended,
            _ if self.vm.borrow().is_some() => Stage::Ready,
            _ if self.progress.overdue_vm().is_some() => Stage::Overdue,
            Wait::Images => Stage::Pulling,
            Wait::Address | Wait::Guest => Stage::Booting,
            _ => Stage::Unanswered,
        }
    }

    /// `None` unless the VM is ready.
    pub fn inspect<T>(&self, look: impl FnOnce(&WarmVm) -> T) -> Option<T> {
        self.vm.borrow().as_ref().map(look)
    }

    /// Waits for the VM to be ready. `None` if it fails first.
    pub async fn into_vm(mut self) -> Option<WarmVm> {
        self.taken.cancel();
        let mut changes = self.vm.subscribe();
        tokio::select! {
            biased;
            () = async { drop(changes.wait_for(Option::is_some).await) } => {}
            _ = &mut self.task => {}
        }
        self.vm.send_replace(None)
    }

    /// Returns a VM that is ready. One that is not has been given up by then.
    pub async fn end(mut self) -> Option<WarmVm> {
        self.task.abort();
        let _ = (&mut self.task).await;
        self.vm.send_replace(None)
    }
}

impl Life {
    async fn boot(&self) -> Option<WarmVm> {
        let (Keeper { vms, tunnels, profile, policy }, began) = (&*self.keeper, Instant::now());
        match boot(vms, tunnels, profile, &self.shape, &self.progress, &self.taken).await {
            Ok(vm) => {
                policy.lock().note_ready(&self.shape, began.elapsed());
                stored::write(&vm, profile, &self.shape).inspect(|it| vm.record.save(it));
                return Some(vm);
            }
            Err(error) if error.is::<GaveWay>() => policy.lock().note_given_way(),
            Err(error) => {
                warn!("cannot add a warm VM, and will try again later: {error:#}");
                policy.lock().note_failure(&self.shape);
            }
        }
        None
    }

    /// A pod that takes the VM ends this task.
    async fn keep(&self, vm: WarmVm) {
        let (name, owner, guest) =
            (vm.id.name().to_owned(), vm.record.owner.clone(), vm.guest.clone());
        let (size, gave_way, late_failure) =
            (vm.size.clone(), vm.record.gave_way(), vm.late_failure.clone());
        self.vm.send_replace(Some(vm));
        info!("the warm VM {name} is ready");

        let outdated = async {
            loop {
                clock::sleep(REVIEW_INTERVAL).await;
                if let Some(why) = Box::pin(self.why_outdated(&owner, &guest, &size)).await {
                    break why;
                }
            }
        };
        let policy = &self.keeper.policy;
        tokio::select! {
            () = gave_way => policy.lock().note_given_way(),
            error = late_failure => {
                metrics().azure_failures.get_or_create(&[("code", error.verdict().code)]).inc();
                warn!("replacing the warm VM {name}, which Azure counts as failed: {error}");
                policy.lock().note_failure(&self.shape);
            }
            error = guest.lost() => {
                warn!("replacing the warm VM {name}: {error}");
                policy.lock().note_failure(&self.shape);
            }
            why = outdated => info!("replacing the warm VM {name}: {why}"),
        }
        self.vm.send_replace(None);
    }

    /// What cannot be read just now is taken to be as it was.
    async fn why_outdated(
        &self,
        owner: &Arc<Owner>,
        guest: &Guest,
        size: &str,
    ) -> Option<&'static str> {
        let Keeper { vms, tunnels, profile, .. } = &*self.keeper;
        if tunnels.node_end().await.is_ok_and(|end| end != guest.node_end) {
            return Some("the node has a new address or tunnel port");
        }
        if vms.cluster_id().await.is_ok_and(|cluster| cluster != ClusterId::of(owner)) {
            return Some("its tags do not have the cluster's name and UID");
        }
        let order = self.shape.order(owner.clone(), profile);
        let offer = profile.azure.offer(&order.image).await;
        let is_wanted = offer.may_ask_for(&profile.azure.options, &order.demand, size);
        (!is_wanted).then_some("its pods would no longer get its size")
    }
}
