//! The daemon's background tasks, by name. None can end unnoticed.

use std::cell::RefCell;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::telemetry::metrics;
use crate::{clock, task};

/// How long a task is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// It must not act once the daemon has begun to shut down.
    Drain,
    Exit,
}

/// Dropping it stops them all. It needs a `LocalSet`.
#[derive(Default)]
pub struct Tasks {
    running: RefCell<JoinSet<()>>,
    draining: CancellationToken,
    fatal_end: Arc<SetOnce<&'static str>>,
}

impl Tasks {
    /// Runs a loop of `service`, and starts it again after a panic.
    pub fn restarting<S: 'static>(
        &self,
        name: &'static str,
        until: Until,
        service: &Arc<S>,
        work: impl AsyncFn(&S) -> Infallible + 'static,
    ) {
        let (service, draining, ends) = (service.clone(), self.draining.clone(), ends_of(name));
        let keep_running = async move {
            loop {
                let Err(_panic) = AssertUnwindSafe(work(&service)).catch_unwind().await;
                ends.inc();
                error!("the task {name} has ended, and will be started again");
                clock::sleep(task::RESTART_PAUSE).await;
            }
        };
        self.running.borrow_mut().spawn_local(async move {
            tokio::select! {
                biased;
                () = draining.cancelled(), if until == Until::Drain => {}
                () = keep_running => {}
            }
        });
    }

    /// Runs work that holds something which only a new process can get back, such as a socket.
    pub fn vital(&self, name: &'static str, work: impl Future + 'static) {
        let (fatal_end, ends) = (self.fatal_end.clone(), ends_of(name));
        self.running.borrow_mut().spawn_local(async move {
            let _ = AssertUnwindSafe(work).catch_unwind().await;
            ends.inc();
            let _ = fatal_end.set(name);
        });
    }

    /// Waits until a vital task has ended, and names it.
    pub async fn fatal_end(&self) -> &'static str {
        self.fatal_end.wait().await
    }

    /// The one signal that the daemon is shutting down.
    pub fn draining(&self) -> &CancellationToken {
        &self.draining
    }
}

fn ends_of(name: &'static str) -> Counter {
    metrics().task_ends.get_or_create(&[("task", name)]).clone()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use tokio::task::LocalSet;
    use tokio::time::sleep;

    use super::*;

    async fn fail(starts: &AtomicU32) -> Infallible {
        starts.fetch_add(1, Relaxed);
        panic!("a bug");
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_ends_is_counted_and_started_again_for_as_long_as_it_is_needed() {
        let test = async {
            let (tasks, until_drain, until_exit) =
                (Tasks::default(), Arc::default(), Arc::default());
            tasks.restarting("until_drain", Until::Drain, &until_drain, fail);
            tasks.restarting("until_exit", Until::Exit, &until_exit, fail);
            sleep(task::RESTART_PAUSE.mul_f64(1.5)).await;
            tasks.draining().cancel();
            sleep(task::RESTART_PAUSE).await;
            assert_eq!((until_drain.load(Relaxed), until_exit.load(Relaxed)), (2, 3));
            assert_eq!((ends_of("until_drain").get(), ends_of("until_exit").get()), (2, 3));
            assert_eq!(tasks.fatal_end().now_or_never(), None);
        };
        LocalSet::new().run_until(test).await;
    }

    #[tokio::test]
    async fn a_vital_task_that_returns_or_panics_is_named() {
        for (name, panics) in [("returns", false), ("panics", true)] {
            let test = async {
                let tasks = Tasks::default();
                tasks.vital("lives", std::future::pending::<()>());
                tasks.vital(name, async move { assert!(!panics) });
                assert_eq!((tasks.fatal_end().await, ends_of(name).get()), (name, 1));
            };
            LocalSet::new().run_until(test).await;
        }
    }
}
