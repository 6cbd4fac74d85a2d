//! `vm show` and `vm console`.

use super::fleet::{Fleet, PodVm, addresses_cell};
use crate::cli::Flags;
use crate::cli::output::{self, Format, Output, Table, or_dash};
use crate::config;

/// A boot writes about 100 kB.
const MAX_CONSOLE: usize = 4 << 20;

/// One VM, and the settings that it takes to find it.
#[derive(clap::Args)]
struct Target {
    /// The VM's name, or its pod as NAMESPACE/POD
    #[arg(value_name = "VM")]
    name: String,
    #[command(flatten)]
    flags: Flags<config::Vms>,
}

impl Target {
    async fn find(self) -> anyhow::Result<(Fleet, PodVm)> {
        let fleet = Fleet::open(self.flags.load().await?, &self.flags.kubeconfig)?;
        let vm = fleet.find(config::clean(&self.name)).await?;
        Ok((fleet, vm))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure vm show shop/web-0
  peerpod-azure vm show podvm-web-0-1a2b3c4d --output json")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (fleet, pod_vm) = args.target.find().await?;
    let PodVm { vm, owner } = &pod_vm;
    let addresses = match &vm.nic {
        Some(nic) => fleet.arm.addresses(nic).await.unwrap_or_else(|error| {
            output::note(&format!("warning: addresses are left out: {error}"));
            None
        }),
        None => None,
    };
    if args.output.format == Format::Json {
        return output::print_json(&pod_vm.json(addresses));
    }
    let mut table = Table::default();
    table.row(["VM", &vm.name]);
    table.row(["Pod", &pod_vm.pod()]);
    table.row(["Node", &owner.node]);
    table.row(["Cluster", &or_dash(owner.cluster.as_ref())]);
    table.row(["State", &vm.state]);
    table.row(["Size", &or_dash(vm.size.as_ref())]);
    table.row(["Image", &or_dash(vm.image.as_ref())]);
    table.row(["Image version", &or_dash(vm.image_version.as_ref())]);
    table.row(["Zone", &or_dash(vm.zone.as_ref())]);
    table.row(["Addresses", &addresses_cell(addresses)]);
    table.row(["Created", &or_dash(vm.created.map(|time| format!("{time:.0}")))]);
    table.row(["Age", &or_dash(pod_vm.age())]);
    table.row(["Id", vm.id.as_str()]);
    table.row(["NIC", &or_dash(vm.nic.as_ref().map(|id| id.name()))]);
    table.row(["OS disk", &or_dash(vm.os_disk.as_ref().map(|id| id.name()))]);
    for (name, value) in &vm.tags {
        table.row(["Tag", &format!("{name}={value}")]);
    }
    Ok(table.print()?)
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure vm console shop/web-0 | tail -n 50")]
pub struct ConsoleArgs {
    #[command(flatten)]
    target: Target,
}

pub async fn console(args: ConsoleArgs) -> anyhow::Result<()> {
    let (fleet, PodVm { vm, .. }) = args.target.find().await?;
    let log = fleet.arm.serial_log(&vm.id, MAX_CONSOLE).await?;
    if log.is_partial {
        output::note(&format!("Only the last {} MiB of the log follow.", MAX_CONSOLE >> 20));
    }
    // The workload can write to it. Colours, of which a boot log is full, go without a trace.
    let log = anstream::adapter::strip_str(&log.text).to_string();
    Ok(output::print(&output::lines(&log))?)
}
