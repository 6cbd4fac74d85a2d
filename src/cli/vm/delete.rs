//! `vm delete`.

use anyhow::{Result, ensure};

use super::delete_all;
use super::fleet::{Fleet, owners};
use super::removal::delete;
use super::whose::Us;
use crate::cli::{Flags, output};
use crate::config;
use crate::vms::ClusterId;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure vm delete shop/web-0
  peerpod-azure vm delete podvm-web-0-1a2b3c4d --cluster-name prod --yes
  peerpod-azure vm delete --all --from-cluster")]
pub struct Args {
    /// The VM's name, or its pod as NAMESPACE/POD
    #[arg(value_name = "VM", required_unless_present = "all")]
    name: Option<String>,
    /// Every VM of this cluster, and the parts that they have left
    #[arg(long, conflicts_with = "name")]
    all: bool,
    /// The cluster, by the tag peerpod-cluster-uid, in place of kubectl's context
    #[arg(long, value_name = "UID")]
    cluster_uid: Option<String>,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    flags: Flags<config::Vms>,
}

pub async fn run(args: Args) -> Result<()> {
    let fleet = Fleet::open(args.flags.load().await?, &args.flags.kubeconfig)?;
    let uid = args.cluster_uid.as_deref().map(config::clean).filter(|uid| !uid.is_empty());
    let given = ClusterId { name: fleet.cluster_name.clone(), uid: uid.map(str::to_owned) };
    let Some(name) = &args.name else { return delete_all::run(&fleet, given, args.yes).await };
    let vm = fleet.find(config::clean(name)).await?;
    let mut tagged = vec![vm.owner.clone()];
    // It has only a name to go by, and the others' tags show whether two clusters have that.
    if vm.owner.cluster_uid.is_none() {
        tagged.extend(owners(&fleet.arm.list_vms(&fleet.group).await?));
    }
    let us = Us::find(given, &fleet.kubeconfig, &tagged).await?;
    let theirs = ClusterId::of(&vm.owner);
    ensure!(
        us.id.owns(&vm.owner),
        "{} is not this cluster's: it is of {theirs}, not of {}",
        vm.vm.name,
        us.id
    );
    if !args.yes {
        let (name, pod, node) = (&vm.vm.name, vm.pod(), &vm.owner.node);
        let question = format!("Delete {name}, which runs the pod {pod} of the node {node}?");
        output::confirm(&question, "nothing was deleted")?;
    }
    delete(&fleet, us.cluster.as_ref(), &vm, None).await
}
