//! The log, on stderr. Every line passes through here, where others' text in it is made harmless.

use std::io::{self, Write};

use tracing::{Level, Metadata, error};
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::prelude::*;

use super::{metrics, stderr};
use crate::printable::{escape, escape_json, shorten};

/// Container runtimes split longer lines.
const MAX_LINE: usize = 16_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Starts logging what `filter`, in the syntax of `RUST_LOG`, lets through.
pub fn init_logs(format: LogFormat, filter: &str) {
    let lines = tracing_subscriber::fmt::layer().with_writer(move || Line(format));
    let lines = match format {
        // Colours are control characters too.
        LogFormat::Text => lines.with_ansi(false).with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // It fails only when logging has already started.
    let _ = tracing_subscriber::registry()
        .with(EnvFilter::new(filter))
        .with(filter_fn(is_safe))
        .with(lines)
        .try_init();
    std::panic::set_hook(Box::new(|panic| {
        metrics().panics.inc();
        error!("{panic}; this is a bug in peerpod-azure");
    }));
}

/// Libraries print requests, headers and bodies at their debug levels. No filter turns those on.
/// `kube` even warns with the whole of an answer that it cannot parse, which may be a Secret.
fn is_safe(metadata: &Metadata<'_>) -> bool {
    let target = metadata.target();
    target.starts_with(env!("CARGO_CRATE_NAME"))
        || *metadata.level() <= Level::WARN
            && !["kube_client::client", "kube_runtime::watcher"].contains(&target)
}

/// The formatter hands it one whole record in each write.
struct Line(LogFormat);

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let record = String::from_utf8_lossy(bytes);
        let record = record.trim_end_matches('\n');
        match self.0 {
            LogFormat::Text => stderr::write(shorten(&escape(record, &[]), MAX_LINE) + "\n"),
            // Half an object would be of no use to a collector.
            LogFormat::Json if record.len() > MAX_LINE => stderr::count_dropped_line(),
            LogFormat::Json => stderr::write(escape_json(record) + "\n"),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
