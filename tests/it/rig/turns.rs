//! Bounds the simulated nodes that run at once, over all tests and their cases.

use parking_lot::{Condvar, Mutex};

/// A node waits about as long as it computes. With many more, the daemon's time limits would trip.
const NODES_PER_CORE: usize = 3;

static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

/// The right to run one node, until it is dropped.
pub struct Turn(());

impl Turn {
    pub fn wait() -> Self {
        let most = NODES_PER_CORE * std::thread::available_parallelism().unwrap().get();
        let mut running = RUNNING.lock();
        ENDED.wait_while(&mut running, |running| *running >= most);
        *running += 1;
        Self(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock() -= 1;
        ENDED.notify_one();
    }
}
