//! The log, on stderr.

use std::io::{IsTerminal, stderr};

use tracing::{Level, Metadata};
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Starts logging what `filter`, in the syntax of `RUST_LOG`, lets through.
pub fn init_logs(format: LogFormat, filter: &str) {
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // It fails only when logging has already started.
    let _ = tracing_subscriber::registry()
        .with(EnvFilter::new(filter))
        .with(filter_fn(is_safe))
        .with(lines)
        .try_init();
}

/// Libraries print requests, headers and bodies at their debug levels. No filter turns those on.
fn is_safe(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with(env!("CARGO_CRATE_NAME")) || *metadata.level() <= Level::WARN
}
