//! `bundle`: one archive for a bug report. It reads no Secret, and hides what settings may be one.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Kubeconfig, output};
use crate::cluster::{self, Cluster, OwnPod};
use crate::config;

/// The daemons and relays of 25 nodes.
const MAX_PODS: usize = 50;
const AT_ONCE: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure bundle
  peerpod-azure bundle --context prod --file report.tar.gz")]
pub struct Args {
    /// Where to write it [default: peerpod-azure-TIME.tar.gz]
    #[arg(short, long, value_name = "PATH")]
    file: Option<PathBuf>,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

/// A file's name, and its text or why there is none.
type Part = (String, Result<String, cluster::Error>);

pub async fn run(args: Args) -> Result<ExitCode> {
    let parts = gather(&args.kubeconfig.cluster().await?).await?;
    let (mut files, mut missing) = (Vec::new(), String::new());
    for (name, text) in parts {
        match text {
            Ok(text) => files.push((name, text)),
            Err(error) => missing += &format!("{name}: {error}\n"),
        }
    }
    if !missing.is_empty() {
        output::note("warning: some parts could not be read; missing.txt says why");
        files.push(("missing.txt".to_owned(), missing));
    }
    let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let path = args.file.unwrap_or_else(|| format!("peerpod-azure-{time}.tar.gz").into());
    let written = File::create(&path).and_then(|file| write(file, &files));
    written
        .with_context(|| format!("cannot write {}; name another with --file", path.display()))?;
    output::note("It names your pods, nodes and Azure resources: read it before you share it.");
    output::print(&format!("{}\n", fs::canonicalize(&path)?.display()))?;
    Ok(ExitCode::SUCCESS)
}

async fn gather(cluster: &Cluster) -> Result<Vec<Part>> {
    let (status, pods, settings, events) = tokio::join!(
        cluster.status(),
        cluster.own_pods(),
        cluster.installed_settings(),
        cluster.own_warnings()
    );
    let status = status?;
    let images = pods.iter().flatten().map(|pod| (pod.name().to_owned(), pod.image()));
    let versions =
        json!({"command": env!("CARGO_PKG_VERSION"), "images": Value::from_iter(images)});
    let mut parts = vec![
        ("versions.json".to_owned(), Ok(pretty(&versions))),
        ("status.json".to_owned(), Ok(pretty(&status))),
        ("settings.json".to_owned(), settings.map(|it| pretty(&config::without_secrets(&it)))),
        ("events.json".to_owned(), events.map(|it| pretty(&it))),
    ];
    let mut pods =
        pods.map_err(|error| parts.push(("logs".to_owned(), Err(error)))).unwrap_or_default();
    if pods.len() > MAX_PODS {
        output::note(&format!("Taking the logs of {MAX_PODS} pods, unhealthy nodes first"));
    }
    let is_healthy = |name: &str| status.nodes.iter().any(|it| it.healthy && it.name == name);
    pods.sort_by_cached_key(|pod| (is_healthy(pod.node()), pod.node().to_owned()));
    let of_pods = stream::iter(&pods).take(MAX_PODS).map(|pod| of_pod(cluster, pod));
    parts.extend(of_pods.buffered(AT_ONCE).concat().await);
    Ok(parts)
}

async fn of_pod(cluster: &Cluster, pod: &OwnPod) -> Vec<Part> {
    let name = pod.name();
    let mut parts = vec![(format!("logs/{name}.log"), cluster.log_of(pod, false).await)];
    if pod.has_restarted() {
        parts.push((format!("logs/{name}.previous.log"), cluster.log_of(pod, true).await));
    }
    if pod.is_daemon() {
        parts.push((format!("metrics/{name}.txt"), cluster.metrics_of(pod).await));
    }
    parts
}

fn pretty(value: &impl Serialize) -> String {
    format!("{:#}\n", json!(value))
}

fn write(file: File, files: &[(String, String)]) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(file, Default::default()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("peerpod-azure/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish().map(drop)
}
