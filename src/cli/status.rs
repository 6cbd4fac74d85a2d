//! `status`: each node's health, from the cluster alone.

use std::process::ExitCode;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Kubeconfig;
use super::output::{self, Format, Output, Table, or_dash};
use crate::cluster::{Failure, RelayReport, Status};
use crate::config;
use crate::printable::shorten;

const POLL: Duration = Duration::from_secs(2);
/// The JSON has them all, and in full.
const MAX_FAILURES: usize = 10;
const MAX_EXAMPLE: usize = 300;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure status
  peerpod-azure status --context prod --wait
  peerpod-azure status --output json | jq '.nodes[] | select(.healthy | not)'

Exit status: 0 if there are nodes and all are healthy, 1 otherwise.")]
pub struct Args {
    /// Wait until every node is healthy, for at most this long
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m", value_parser = config::duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.kubeconfig.cluster().await?;
    let (began, wait) = (Instant::now(), args.wait.unwrap_or_default());
    let status = loop {
        let status = cluster.status().await;
        if status.as_ref().is_ok_and(|it| it.healthy) || began.elapsed() >= wait {
            break status?;
        }
        sleep(POLL.min(wait.saturating_sub(began.elapsed()))).await;
    };
    for gap in &status.gaps {
        output::note(&format!("warning: this is not the whole picture: {gap}"));
    }
    for obstacle in &status.obstacles {
        output::note(&format!("error: {}", output::line(obstacle)));
    }
    if status.nodes.is_empty() && status.obstacles.is_empty() {
        output::note("No node runs peerpod-azure; check kubectl's context and the nodeSelector.");
    }
    match args.output.format {
        Format::Json => output::print_json(&status)?,
        Format::Table if status.nodes.is_empty() => {}
        Format::Table => {
            print_nodes(&status)?;
            print_older_relays(&status)?;
            print_failures(&status.failures)?;
        }
    }
    Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_nodes(Status { nodes, .. }: &Status) -> std::io::Result<()> {
    let mut table =
        Table::new(&["NODE", "HEALTH", "DAEMON", "RELAYS", "PODS", "WARM", "STUCK", "DETAIL"]);
    for node in nodes {
        let style = if node.healthy { Style::new() } else { AnsiColor::Red.on_default() };
        let cells = [
            node.name.clone(),
            node.reason.clone(),
            or_dash(node.daemon_version.as_ref()),
            summarise(&node.relays),
            format!("{}/{}", or_dash(node.pods), or_dash(node.limit)),
            or_dash(node.warm_vms),
            or_dash(node.stuck_deletions),
        ];
        let detail = if node.healthy { node.warnings.first() } else { Some(&node.message) };
        table.styled_row(cells.into_iter().chain(detail.cloned()).map(|cell| (style, cell)));
    }
    table.print()?;
    let healthy = nodes.iter().filter(|node| node.healthy).count();
    output::print(&format!("\n{healthy} of {} nodes can start peer pods\n", nodes.len()))
}

/// Each relay's release and its number of pods, as in `0.4.0 (2), 0.3.0 (1)`.
fn summarise(relays: &[RelayReport]) -> String {
    let each = relays.iter().map(|it| format!("{} ({})", release(it), or_dash(it.pods)));
    or_dash((!relays.is_empty()).then(|| Vec::from_iter(each).join(", ")))
}

fn release(relay: &RelayReport) -> &str {
    relay.version.as_deref().unwrap_or(if relay.pods.is_some() { "legacy" } else { "silent" })
}

fn print_older_relays(Status { nodes, .. }: &Status) -> std::io::Result<()> {
    let relays = nodes.iter().flat_map(|node| node.relays.iter().map(|relay| (&node.name, relay)));
    let older = Vec::from_iter(relays.filter(|(_, it)| !it.current && it.pods != Some(0)));
    if older.is_empty() {
        return Ok(());
    }
    output::print("\nOlder relays, which leave with their last pod:\n")?;
    let mut table = Table::new(&["NODE", "RELAY", "RELEASE", "PODS"]);
    for (node, relay) in older {
        let mut pods = relay.pod_names.clone();
        match relay.pods.map(|all| all.saturating_sub(pods.len())) {
            None => pods.push("unknown: it does not answer".to_owned()),
            Some(0) => {}
            Some(unnamed) => pods.push(format!("{unnamed} not named")),
        }
        table.row([node, &relay.name, release(relay), &pods.join(", ")]);
    }
    table.print()
}

fn print_failures(failures: &[Failure]) -> std::io::Result<()> {
    if failures.is_empty() {
        return Ok(());
    }
    output::print("\nFailures in the last hour:\n")?;
    let mut table = Table::new(&["COUNT", "LAST", "CAUSE", "EXAMPLE"]);
    for Failure { cause, count, last_seen, example } in failures.iter().take(MAX_FAILURES) {
        let minutes = Timestamp::now().duration_since(*last_seen).as_mins().max(0);
        let example = shorten(example, MAX_EXAMPLE);
        table.row([&count.to_string(), &format!("{minutes}m ago"), cause, &example]);
    }
    table.print()
}
