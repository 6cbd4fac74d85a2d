//! The process's own logs, pace, metrics and probes.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use tracing_subscriber::filter::{EnvFilter, LevelFilter};

use super::reader::Reader;
use super::table::*;
use super::text::{self, Parsed};
use crate::telemetry::{self, LogFormat};

/// What every command that logs or waits needs.
#[derive(Clone, Debug)]
pub struct Process {
    pub log_format: LogFormat,
    pub log_filter: String,
    pub time_scale: u32,
}

pub fn process(r: &mut Reader) -> Process {
    Process {
        log_format: r.value(&LOG_FORMAT, |text| {
            text::choice(text, &[("text", LogFormat::Text), ("json", LogFormat::Json)])
        }),
        log_filter: r.value(&LOG_FILTER, log_filter),
        time_scale: r.value(&TIME_SCALE, |text| text::integer(text, 1..=100_000)),
    }
}

fn log_filter(text: &str) -> Result<String, &'static str> {
    // A misspelt level would pass for the name of a module, and turn every log off.
    let meant = |directive: &str| {
        directive.contains(['=', '[', ':', '_']) || directive.parse::<LevelFilter>().is_ok()
    };
    let filter = text.split(',').map(text::clean).filter(|directive| !directive.is_empty());
    let filter = filter.collect::<Vec<_>>().join(",");
    (!filter.is_empty() && filter.split(',').all(meant) && EnvFilter::try_new(&filter).is_ok())
        .then_some(filter)
        .ok_or("error, warn, info, debug or trace, or a filter such as info,peerpod_azure::azure=debug")
}

pub fn telemetry(r: &mut Reader) -> Option<telemetry::Options> {
    Some(telemetry::Options {
        probe_port: r.value(&PROBE_PORT, |text| text::integer(text, 0..=u16::MAX)),
        probe_socket: r.optional(&PROBE_SOCKET, socket_path),
        metrics_addr: r.optional(&METRICS_ADDR, address)?,
    })
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let named = || {
        let (host, port) = text.split_once(':')?;
        let ip = match host {
            "" => Ipv4Addr::UNSPECIFIED,
            "localhost" => Ipv4Addr::LOCALHOST,
            _ => return None,
        };
        Some(SocketAddr::new(ip.into(), port.parse().ok()?))
    };
    let address = text.parse().ok().or_else(named);
    address.ok_or("an address and a port, such as 127.0.0.1:8001 or :8001")
}

/// Absolute, since other processes are told of it.
pub fn path(text: &str) -> Parsed<PathBuf> {
    if text.contains(char::is_control) {
        return Err("a path on one line".into());
    }
    std::path::absolute(text).map_err(|error| format!("a path: {error}"))
}

pub fn socket_path(text: &str) -> Parsed<PathBuf> {
    let path = path(text.strip_prefix("unix://").unwrap_or(text))?;
    if path.as_os_str().len() > 107 {
        return Err("a path of at most 107 bytes, which is a unix socket's limit".into());
    }
    Ok(path)
}
