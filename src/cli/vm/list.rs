//! `vm list`.

use std::collections::{BTreeMap, HashMap};

use super::fleet::{Fleet, PodVm, addresses_cell, select};
use crate::azure::{self, Addresses, Holder, PartKind, ResourceId, Stray};
use crate::cli::Flags;
use crate::cli::output::{self, Format, Output, Table, or_dash};
use crate::config;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure vm list --subscriptionid \"$SUBSCRIPTION\" --resourcegroup peerpods
  peerpod-azure vm list --node aks-pool-0 --tag team=shop
  peerpod-azure vm list --namespace shop --output json")]
pub struct Args {
    /// Only the VMs of this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only the VMs of pods in this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Only the VMs that have this tag; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    tag: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags<config::Vms>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let fleet = Fleet::open(args.flags.load().await?, &args.flags.kubeconfig)?;
    let all = fleet.arm.list_vms(&fleet.group).await?;
    // A part has no node, namespace or tags to be chosen by.
    let is_filtered = args.node.is_some() || args.namespace.is_some() || !args.tag.is_empty();
    let strays = async {
        if is_filtered {
            Ok(BTreeMap::new())
        } else {
            fleet.arm.list_strays(&fleet.group, &all).await
        }
    };
    let (strays, is_ours, addresses) =
        tokio::join!(strays, fleet.filter(&all), fleet.arm.addresses_in(&fleet.group));
    let mut strays = strays.unwrap_or_else(|error| {
        output::note(&format!("warning: parts that have no VM are left out: {error}"));
        BTreeMap::new()
    });
    strays.retain(|_, stray| stray.owner.as_ref().is_none_or(&is_ours));
    print_vms(&args, &fleet, select(all, is_ours), addresses)?;
    Ok(print_strays(&strays, args.output.format)?)
}

fn print_strays(strays: &BTreeMap<String, Stray>, format: Format) -> std::io::Result<()> {
    let mut table = Table::new(&["PART", "KIND", "MADE WITH"]);
    for (vm, stray) in strays {
        for (kind, id) in stray.parts.ids() {
            let kind = match kind {
                PartKind::OsDisk => "disk",
                PartKind::Nic => "NIC",
                PartKind::PublicIp => "public IP",
            };
            match format {
                Format::Table => table.row([id.name(), kind, vm]),
                // The JSON is a list of VMs.
                Format::Json => output::note(&format!("warning: the {kind} {id} has no VM")),
            }
        }
    }
    if strays.is_empty() || format == Format::Json {
        return Ok(());
    }
    output::print("\nParts that have no VM:\n")?;
    table.print()
}

fn print_vms(
    args: &Args,
    fleet: &Fleet,
    mut vms: Vec<PodVm>,
    addresses: Result<HashMap<ResourceId, Addresses>, azure::Error>,
) -> anyhow::Result<()> {
    let is = |wanted: &Option<String>, actual: &str| {
        wanted.as_deref().is_none_or(|wanted| config::clean(wanted).eq_ignore_ascii_case(actual))
    };
    vms.retain(|vm| {
        is(&args.node, &vm.owner.node)
            && is(&args.namespace, &vm.owner.holder.name().namespace)
            && args.tag.iter().all(|tag| has_tag(vm, tag))
    });
    let addresses = addresses.unwrap_or_else(|error| {
        output::note(&format!("warning: addresses are left out: {error}"));
        Default::default()
    });
    let addresses_of = |vm: &PodVm| addresses.get(vm.vm.nic.as_ref()?).copied();

    if args.output.format == Format::Json {
        let vms: Vec<_> = vms.iter().map(|vm| vm.json(addresses_of(vm))).collect();
        return output::print_json(&vms);
    }
    if vms.is_empty() {
        let cluster = fleet.cluster_name.as_ref().map(|name| format!(" of the cluster {name}"));
        let (cluster, group) = (cluster.unwrap_or_default(), fleet.group.name());
        output::note(&format!("No pod VMs{cluster} match in {group}."));
        return Ok(());
    }
    let mut headings =
        vec!["NAMESPACE", "POD", "NODE", "VM", "SIZE", "ZONE", "ADDRESSES", "STATE", "AGE"];
    let shows_cluster = fleet.cluster_name.is_none();
    headings.extend(shows_cluster.then_some("CLUSTER").into_iter().chain(["PROFILE"]));
    let mut table = Table::new(&headings);
    for pod_vm @ PodVm { vm, owner } in &vms {
        let cells = [
            owner.holder.name().namespace.clone(),
            if owner.holder == Holder::Pool {
                "(warm)".to_owned()
            } else {
                owner.holder.name().name.clone()
            },
            owner.node.clone(),
            vm.name.clone(),
            or_dash(vm.size.as_ref()),
            or_dash(vm.zone.as_ref()),
            addresses_cell(addresses_of(pod_vm)),
            vm.state.clone(),
            or_dash(pod_vm.age()),
        ];
        let cluster = shows_cluster.then(|| or_dash(owner.cluster.as_ref()));
        table.row(cells.into_iter().chain(cluster).chain([or_dash(pod_vm.profile())]));
    }
    Ok(table.print()?)
}

/// As in Azure, a tag's name ignores case and its value does not.
fn has_tag(vm: &PodVm, filter: &str) -> bool {
    let (name, value) = match filter.split_once('=') {
        Some((name, value)) => (name, Some(config::clean(value))),
        None => (filter, None),
    };
    vm.vm.tags.iter().any(|(key, actual)| {
        key.eq_ignore_ascii_case(config::clean(name)) && value.is_none_or(|value| value == actual)
    })
}
