//! Seeded lifecycles of one VM each, through the real states, journal format and deletion.
//!
//! Whatever the order of events, faults and crashes, no VM that is needed or someone else's gets a
//! DELETE, which the model checks, and every other one ends gone with all its parts.

mod model;
mod search;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::model::Model;
use super::cloud::Cloud;
use super::delete::{self, Tracker};
use super::record;
use super::state::{Accepted, Event, Reason, State};
use crate::azure::Parts;
use crate::journal::v1::Update;

const LIFECYCLES: u64 = 100_000;
const THREADS: usize = 4;
const UPDATE: Update = Update { tags: None, erase_user_data: true };
const KEEP: Duration = Duration::from_secs(120);

struct Life {
    azure: Model,
    state: RefCell<State>,
    began: Instant,
    /// What the wall clock showed at `began`. People set it back.
    wall_clock: Cell<Timestamp>,
}

impl Tracker for Life {
    fn state(&self) -> State {
        self.state.borrow().clone()
    }

    fn apply(&self, event: Event) {
        let before = self.state.replace(State::Gone);
        self.state.replace(before.after(event));
    }
}

impl Life {
    fn new(seed: u64) -> Self {
        Self {
            azure: Model::new(seed),
            state: State::Named.into(),
            began: Instant::now(),
            wall_clock: Timestamp::constant(1_800_000_000, 0).into(),
        }
    }

    fn now(&self) -> Timestamp {
        self.wall_clock.get() + self.began.elapsed()
    }

    async fn run(&self) {
        if self.azure.chance(5) {
            self.azure.put(false);
        }
        while self.state().is_wanted() {
            self.step_while_wanted().await;
        }
        while self.state() != State::Gone && self.azure.chance(70) {
            let _ = timeout(self.azure.seconds(90), self.delete()).await;
            self.disturb();
            self.crash().await;
        }
        self.azure.fault_rate.set(0);
        let ended = timeout(Duration::from_hours(1), self.delete()).await;
        let seed = self.azure.seed;
        assert!(ended.is_ok(), "seed {seed}: it is stuck in {:?}", self.state());
        assert!(self.azure.is_clean(), "seed {seed}: something is left");
    }

    async fn step_while_wanted(&self) {
        let azure = &self.azure;
        let draw = azure.rng.borrow_mut().u8(..100);
        match (draw, self.state()) {
            (0..8, state) => {
                if !matches!(state, State::InUse(..)) {
                    azure.needed_until.set(None);
                }
                self.crash().await;
            }
            (8..16, _) => self.give_up(Reason::Unneeded, None),
            (16..22, State::Booting(_)) => {
                self.give_up(Reason::NeverAnswered { keep_for: KEEP }, Some(Instant::now() + KEEP));
            }
            (22..32, _) => self.disturb(),
            (32..40, _) => delete::attempt(azure, self).await.unwrap(),
            (_, State::Named) => self.put(),
            (40..60, State::Booting(_)) => self.apply(Event::Warmed),
            (_, State::Booting(_)) => self.apply(Event::GuestAnswered(None)),
            (_, State::Warm(_)) => self.apply(Event::Claimed(UPDATE)),
            _ => {}
        }
    }

    fn put(&self) {
        self.apply(Event::Requested);
        let has_stray_put = self.azure.chance(10);
        if has_stray_put {
            self.azure.put_late();
        }
        let made = self.azure.chance(80).then(|| self.azure.put(true)).flatten();
        match made {
            // The answer is lost, or is still on its way.
            _ if self.azure.chance(20) => {}
            Some(parts) => self.apply(Event::Accepted(Accepted { parts, has_stray_put })),
            None if has_stray_put => {}
            None => self.apply(Event::Refused),
        }
    }

    fn give_up(&self, reason: Reason, kept_until: Option<Instant>) {
        self.azure.needed_until.set(kept_until);
        self.apply(Event::GivenUp { reason, at: self.now() });
    }

    /// Someone takes the VM or sets the clock back, or events come that belong to other states.
    fn disturb(&self) {
        if self.azure.chance(10) {
            self.azure.retag();
        }
        if self.azure.chance(10) {
            self.wall_clock.set(self.wall_clock.get() - self.azure.seconds(100_000));
        }
        let out_of_turn = if self.state().is_wanted() {
            let read_at = Instant::now();
            [
                Event::KeepEnded,
                Event::Seen(Parts::default()),
                Event::Absent,
                Event::PartsGone { read_at },
            ]
        } else {
            let given_up = Event::GivenUp { reason: Reason::Unneeded, at: self.now() };
            let accepted = Accepted { parts: Parts::default(), has_stray_put: false };
            [Event::Requested, Event::Claimed(UPDATE), Event::Accepted(accepted), given_up]
        };
        for event in out_of_turn.into_iter().filter(|_| self.azure.chance(50)) {
            self.apply(event);
        }
    }

    /// Only the journal's record is left for the next daemon.
    async fn crash(&self) {
        let state = self.state();
        let stored = record::write_vm(self.azure.vm(), None, &state);
        sleep(self.azure.seconds(100)).await;
        let is_running = matches!(state, State::InUse(..));
        self.state.replace(record::read_state(&stored, is_running, KEEP, self.now()).unwrap());
    }

    async fn delete(&self) {
        if let State::Kept { until, .. } = self.state() {
            delete::attempt(&self.azure, self).await.unwrap();
            sleep_until(until).await;
            self.apply(Event::KeepEnded);
        }
        delete::until_gone(&self.azure, self).await;
    }
}

fn run_all(seeds: impl Iterator<Item = u64>) {
    // With no I/O driver, moving the clock on costs no system call.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(async {
        for seed in seeds {
            // For the jitter of the waits.
            fastrand::seed(seed);
            Life::new(seed).run().await;
        }
    });
}

#[test]
fn no_needed_vm_is_deleted_and_every_other_ends_gone() {
    std::thread::scope(|scope| {
        for first in 0..THREADS {
            scope.spawn(move || run_all((first as u64..LIFECYCLES).step_by(THREADS)));
        }
    });
}
