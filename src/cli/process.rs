//! What the commands share: the start of the process, its signals, and bad usage.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use super::output;
use crate::{clock, config, descriptors, telemetry};

/// A mistake in the command line that clap cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn warn_of_ignored_settings() {
    for warning in config::ignored(std::env::vars_os()) {
        output::note(&format!("warning: {warning}"));
    }
}

/// Starts the log, sets the clock's pace, and allows the process all the descriptors that it may have.
pub fn begin(process: &config::Process) {
    telemetry::init_logs(process.log_format, &process.log_filter);
    if cfg!(feature = "sim") {
        clock::set_scale(process.time_scale);
    } else if process.time_scale != 1 {
        tracing::warn!(
            "TIME_SCALE is ignored: it is for the simulator, which this build does not have"
        );
    }
    // A starting pod holds several.
    if let Err(error) = descriptors::raise_limit() {
        tracing::warn!(
            "cannot raise the limit on open files: {error}; many pods at once may run into it"
        );
    }
}

/// Resolves on SIGTERM or SIGINT. A container's first process gets no signal that it does not handle.
pub fn told_to_stop() -> anyhow::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
