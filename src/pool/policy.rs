//! How many warm VMs of each shape a profile should have. No I/O.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::arrivals::Arrivals;
use super::miss::Miss;
use super::shape::Shape;
use crate::clock;

/// Until one has been timed.
const USUAL_BOOT: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(900);
/// As long as a pod waits for quota, so that the pool does not take back what it gave up.
const AFTER_GIVING_WAY: Duration = Duration::from_secs(120);
const REFUSALS_TO_SWITCH_OFF: u32 = 3;
/// Each new try costs a pod its first sandbox.
const FIRST_TIME_OFF: Duration = Duration::from_mins(15);
const LONGEST_TIME_OFF: Duration = Duration::from_hours(8);
/// Pods' authors can bring any number.
const MAX_SHAPES: usize = 32;
const MAX_KNOWN_PODS: usize = 256;

/// `WARM_VMS`, `WARM_VMS_MAX` and `WARM_IDLE`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub least: usize,
    pub most: usize,
    pub idle: Duration,
}

/// What the pool wants of one shape.
#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    /// How many VMs to keep, or why to keep none.
    pub count: Result<usize, Miss>,
    pub may_refill: bool,
}

pub struct Policy {
    limits: Limits,
    last_pod: Instant,
    boot: Duration,
    /// The plain shape comes first, and stays.
    shapes: Vec<History>,
    /// The UIDs of the latest pods.
    known_pods: VecDeque<String>,
}

/// Each shape has its own, so that what one pod brings cannot harm the VMs of others.
struct History {
    shape: Arc<Shape>,
    arrivals: Arrivals,
    pods: usize,
    paused_until: Instant,
    /// Both count those in a row.
    failures: u32,
    refusals: u32,
    /// Until when, and the last refusal.
    off: Option<(Instant, String)>,
}

impl Policy {
    pub fn new(limits: Limits) -> Self {
        let shapes = vec![History::new(Shape::default())];
        Self {
            limits,
            last_pod: Instant::now(),
            boot: clock::scaled(USUAL_BOOT),
            shapes,
            known_pods: VecDeque::new(),
        }
    }

    pub fn targets(&self) -> Vec<(Arc<Shape>, Target)> {
        let target = |(history, count): (&History, usize)| {
            let count = match history.switched_off() {
                Some(miss) => Err(miss),
                None if self.is_idle() => Err(Miss::Idle),
                None => Ok(count),
            };
            let may_refill = history.paused_until <= Instant::now();
            (history.shape.clone(), Target { count, may_refill })
        };
        self.shapes.iter().zip(self.shares()).map(target).collect()
    }

    pub fn target(&self, shape: &Shape) -> Target {
        let known = self.targets().into_iter().find(|(its, _)| **its == *shape);
        known.map_or(Target { count: Ok(0), may_refill: true }, |(_, target)| target)
    }

    fn is_idle(&self) -> bool {
        !self.limits.idle.is_zero() && self.last_pod.elapsed() >= self.limits.idle
    }

    /// The plain shape has the least in any case. The room above that goes round by round to those
    /// that want more, the busiest first, so that a stream of one-off shapes displaces nothing.
    fn shares(&self) -> Vec<usize> {
        let wanted =
            |it: &History| if it.switched_off().is_some() { 0 } else { it.arrivals.peak() };
        let wanted = Vec::from_iter(self.shapes.iter().map(wanted));
        let mut shares = vec![0; wanted.len()];
        shares[0] = self.limits.least;
        for _ in self.limits.least..self.limits.most {
            let short = (0..shares.len()).filter(|&index| shares[index] < wanted[index]);
            let next = short.min_by_key(|&index| (shares[index], Reverse(self.shapes[index].pods)));
            let Some(index) = next else { break };
            shares[index] += 1;
        }
        shares
    }

    /// For a pod that could take a VM of this shape. Fails if the pool has no room for such VMs.
    pub fn note_pod(&mut self, shape: Shape) -> Result<Arc<Shape>, Miss> {
        let boot = self.boot;
        let history = self.admit(shape)?;
        history.arrivals.note_pod(boot);
        history.pods += 1;
        let shape = history.shape.clone();
        self.last_pod = Instant::now();
        Ok(shape)
    }

    /// [`Self::note_pod`], but kubelet's retries of one pod are no burst: they want one VM.
    pub fn note_sandbox(&mut self, uid: Option<&str>, shape: Shape) -> Result<(), Miss> {
        if self.known_pods.iter().any(|known| Some(known.as_str()) == uid) {
            self.admit(shape)?.arrivals.note_peak(1);
            self.last_pod = Instant::now();
            return Ok(());
        }
        if let Some(uid) = uid {
            self.known_pods.push_front(uid.to_owned());
            self.known_pods.truncate(MAX_KNOWN_PODS);
        }
        self.note_pod(shape).map(drop)
    }

    /// For a VM that the last daemon has left, which stands for the demand that it saw.
    pub fn note_left_vm(&mut self, shape: Shape) -> Result<Arc<Shape>, Miss> {
        let history = self.admit(shape)?;
        history.arrivals.note_peak(history.arrivals.peak() + 1);
        Ok(history.shape.clone())
    }

    fn admit(&mut self, shape: Shape) -> Result<&mut History, Miss> {
        self.shapes.retain(|it| {
            it.shape.difference().is_none() || it.arrivals.peak() > 0 || it.switched_off().is_some()
        });
        let has_room = self.limits.most > self.limits.least && self.shapes.len() < MAX_SHAPES;
        let index = match self.shapes.iter().position(|it| *it.shape == shape) {
            Some(index) => index,
            None if has_room => {
                self.shapes.push(History::new(shape));
                self.shapes.len() - 1
            }
            None => return Err(shape.difference().unwrap_or(Miss::Empty)),
        };
        Ok(&mut self.shapes[index])
    }

    pub fn note_ready(&mut self, shape: &Shape, boot: Duration) {
        // Averaged, so that one slow boot does not swell the pool.
        self.boot = (3 * self.boot + boot) / 4;
        if let Some(history) = self.history(shape) {
            history.failures = 0;
        }
    }

    pub fn note_failure(&mut self, shape: &Shape) {
        if let Some(history) = self.history(shape) {
            let wait = doubled(FIRST_BACKOFF, history.failures).min(LONGEST_BACKOFF);
            history.failures += 1;
            history.pause(clock::jittered(wait));
        }
    }

    pub fn note_given_way(&mut self) {
        self.shapes.iter_mut().for_each(|history| history.pause(AFTER_GIVING_WAY));
    }

    pub fn note_claim(&mut self, shape: &Shape) {
        if let Some(history) = self.history(shape) {
            history.refusals = 0;
        }
    }

    /// Returns why the shape has no VMs now, if this refusal has switched it off.
    pub fn note_refusal(&mut self, shape: &Shape, why: &str) -> Option<Miss> {
        let history = self.history(shape).filter(|it| it.switched_off().is_none())?;
        history.refusals += 1;
        let earlier_times = history.refusals.checked_sub(REFUSALS_TO_SWITCH_OFF)?;
        let time_off = doubled(FIRST_TIME_OFF, earlier_times).min(LONGEST_TIME_OFF);
        history.off = Some((Instant::now() + clock::scaled(time_off), why.to_owned()));
        history.switched_off()
    }

    fn history(&mut self, shape: &Shape) -> Option<&mut History> {
        self.shapes.iter_mut().find(|history| *history.shape == *shape)
    }
}

impl History {
    fn new(shape: Shape) -> Self {
        Self {
            shape: Arc::new(shape),
            arrivals: Arrivals::default(),
            pods: 0,
            paused_until: Instant::now(),
            failures: 0,
            refusals: 0,
            off: None,
        }
    }

    fn switched_off(&self) -> Option<Miss> {
        let (_, why) = self.off.as_ref().filter(|(until, _)| *until > Instant::now())?;
        Some(Miss::SwitchedOff(why.clone()))
    }

    fn pause(&mut self, wait: Duration) {
        self.paused_until = self.paused_until.max(Instant::now() + clock::scaled(wait));
    }
}

fn doubled(wait: Duration, times: u32) -> Duration {
    wait.saturating_mul(1 << times.min(16))
}
