//! Keeps a bug in one task from ending work that must go on.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use crate::clock;

pub const RESTART_PAUSE: Duration = Duration::from_secs(30);

/// Runs `work` again after each panic, which the panic hook has logged and counted.
pub async fn restarting<F: Future>(work: impl Fn() -> F) -> F::Output {
    loop {
        if let Ok(output) = AssertUnwindSafe(work()).catch_unwind().await {
            return output;
        }
        clock::sleep(RESTART_PAUSE).await;
    }
}
