//! `vm sweep`: the daemons' cluster-wide sweep, on demand.

use anyhow::Context;

use super::fleet::{Fleet, PodVm};
use super::removal::{delete, several};
use crate::cli::Flags;
use crate::cli::output::{self, Format, Output, Table, or_dash};
use crate::config;
use crate::vms::ClusterSweep;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure vm sweep
  peerpod-azure vm sweep --sweep-grace 1h --delete")]
pub struct Args {
    /// Delete them; without this they are only listed
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags<config::Sweep>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    const NEEDS: &str = "the sweep needs the cluster, as kubectl's current context";
    let config = args.flags.load().await?;
    let fleet = Fleet::open(config.vms, &args.flags.kubeconfig)?;
    let cluster = fleet.kubeconfig.cluster().await.context(NEEDS)?;
    let uid = cluster.uid().await.context(NEEDS)?;
    let uid = uid.context("the sweep needs leave to get the namespace kube-system")?;
    let sweep = ClusterSweep { cluster: &cluster, uid, grace: config.grace };
    let orphans = sweep.orphans(fleet.arm.list_vms(&fleet.group).await?).await?;
    let orphans: Vec<_> = orphans.into_iter().map(|(vm, owner)| PodVm { vm, owner }).collect();

    match args.output.format {
        Format::Json => {
            let orphans: Vec<_> = orphans.iter().map(|vm| vm.json(None)).collect();
            output::print_json(&orphans)?;
        }
        Format::Table if orphans.is_empty() => output::note("No VM has lost its node and its pod."),
        Format::Table => print_table(&orphans)?,
    }
    if args.delete {
        return several(orphans.iter().map(|vm| delete(&fleet, Some(&cluster), vm, Some(&sweep))))
            .await;
    }
    if !orphans.is_empty() {
        output::note(
            "Their pods are gone, and their nodes gone or down. To delete them, add --delete.",
        );
    }
    Ok(())
}

fn print_table(orphans: &[PodVm]) -> std::io::Result<()> {
    let mut table = Table::new(&["VM", "POD", "NODE", "AGE"]);
    for orphan in orphans {
        table.row([&orphan.vm.name, &orphan.pod(), &orphan.owner.node, &or_dash(orphan.age())]);
    }
    table.print()
}
