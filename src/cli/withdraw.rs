//! `withdraw`: the first half of an uninstall. The chart's pre-delete hook runs it.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

use super::{Kubeconfig, output};
use crate::cluster::Cluster;

const POLL: Duration = Duration::from_millis(500);
/// The daemons' grace period, and a little. A pod on a dead node never goes.
const EXIT_LIMIT: Duration = Duration::from_secs(130);
const MAX_SIGNS: usize = 10;

const EMPTY_FIRST: &str = "Delete the peer pods, set WARM_VMS to 0, remove WARM_VMS_MAX, and try \
    again once the VMs are gone. (After a refused `helm uninstall`, `helm upgrade` needs a `helm rollback` to the current \
    revision first.)";
const BRING_BACK: &str = "They came while the daemons exited. Bring those back, with a `helm \
    rollback` to the current revision or by applying the manifests, delete the peer pods, and try again.";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure withdraw
  peerpod-azure withdraw --force && peerpod-azure vm delete --all --from-cluster")]
pub struct Args {
    /// Go on though VMs exist. They stay on the bill until `vm delete --all`
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.kubeconfig.cluster().await?;
    if !args.force {
        refuse_while_vms_exist(&cluster, EMPTY_FIRST).await?;
    }
    // A running daemon would put back all that is removed below.
    let namespaces = cluster.delete_daemon_set().await?;
    if !namespaces.is_empty() {
        output::note("Waiting for the daemons to exit");
        wait_for_daemons(&cluster).await?;
    }
    if args.force {
        cluster.release_all_peer_pods().await?;
    } else {
        refuse_while_vms_exist(&cluster, BRING_BACK).await?;
    }
    let nodes = cluster.clear_nodes().await?;
    cluster.delete_leases(namespaces).await?;
    output::note(&format!("Withdrew the capacity and the condition of {nodes} nodes"));
    Ok(ExitCode::SUCCESS)
}

async fn refuse_while_vms_exist(cluster: &Cluster, fix: &str) -> Result<()> {
    let mut signs = cluster.signs_of_vms().await?;
    if signs.is_empty() {
        return Ok(());
    }
    if signs.len() > MAX_SIGNS {
        let rest = signs.split_off(MAX_SIGNS).len();
        signs.push(format!("and {rest} more"));
    }
    bail!(
        "pod VMs still exist, and with no daemon they would stay on the bill:\n  {}\n{fix} To force it, \
         run `peerpod-azure withdraw --force` and then `peerpod-azure vm delete --all --from-cluster`",
        signs.join("\n  ")
    )
}

async fn wait_for_daemons(cluster: &Cluster) -> Result<()> {
    let began = Instant::now();
    while let Some(pod) = cluster.own_pods().await?.into_iter().find(|pod| pod.is_daemon()) {
        if began.elapsed() >= EXIT_LIMIT {
            output::note(&format!("warning: {} has not exited; going on without it", pod.name()));
            break;
        }
        sleep(POLL).await;
    }
    Ok(())
}
