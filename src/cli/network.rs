//! `network setup` and `teardown`: the pod VMs' subnet, with a security group and outbound access.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use ipnet::Ipv4Net;

use super::output::{self, Table};
use super::{Flags, Usage};
use crate::azure::network::{self, Action, Clusters, Range, Step, Wanted};
use crate::azure::{self, Arm, ResourceId};
use crate::config;

/// Azure's smallest subnet.
const LONGEST_PREFIX: u8 = 29;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the pod VMs' subnet with a security group and a NAT gateway, and print its SUBNET_ID
    Setup(Setup),
    /// Delete what `network setup` made, and nothing else
    Teardown(Teardown),
}

#[derive(clap::Args)]
struct Place {
    /// The virtual network [default: that of AZURE_SUBNET_ID, or else of azure.json]
    #[arg(long, value_name = "ID", value_parser = |id: &str| config::resource_id(id, config::VIRTUAL_NETWORK))]
    vnet: Option<ResourceId>,
    /// The subnet's name [default: that in AZURE_SUBNET_ID, or else peerpods]
    #[arg(long, value_parser = name)]
    name: Option<String>,
}

impl Place {
    /// The network's id and the subnet's name.
    fn resolve(self, config: &config::Network) -> Result<(ResourceId, String), Usage> {
        let subnets_network = config.subnet.as_ref().and_then(ResourceId::parent);
        let network = self.vnet.or(subnets_network).or(config.cluster_network.clone()).ok_or(Usage(
            "no virtual network is named: give --vnet ID, or --cloud-config with a file that has vnetName".into(),
        ))?;
        let subnet = config.subnet.as_ref().filter(|subnet| subnet.is_within(network.as_str()));
        let name = self.name.or(subnet.map(|subnet| subnet.name().into()));
        Ok((network, name.unwrap_or("peerpods".into())))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure network teardown --vnet \"$VNET_ID\" --dry-run
  peerpod-azure network teardown --from-cluster --yes")]
pub struct Teardown {
    #[command(flatten)]
    place: Place,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    flags: Flags<config::Network>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure network setup --cloud-config azure.json --dry-run
  peerpod-azure network setup --vnet \"$VNET_ID\" --prefix-length 16
  peerpod-azure network setup --vnet \"$VNET_ID\" --node-ranges 10.224.0.0/16 --tags team=platform
  peerpod-azure network setup --vnet \"$VNET_ID\" --route-table \"$FIREWALL_ROUTES_ID\"")]
pub struct Setup {
    #[command(flatten)]
    place: Place,
    /// Take the first free range of this size [default: 22]
    #[arg(long, value_name = "BITS", value_parser = prefix_length)]
    prefix_length: Option<u8>,
    /// Take this range
    #[arg(long, value_name = "RANGE", value_parser = cidr, conflicts_with = "prefix_length")]
    cidr: Option<Ipv4Net>,
    /// Attach this route table in place of a NAT gateway, to leave through a firewall
    #[arg(long, value_name = "ID", value_parser = |id: &str| config::resource_id(id, "Microsoft.Network/routeTables"))]
    route_table: Option<ResourceId>,
    /// Where the security group admits FORWARDER_PORT and VXLAN_PORT from [default: the node pools' subnets]
    #[arg(long, value_name = "RANGE,...", value_delimiter = ',', value_parser = node_range)]
    node_ranges: Vec<Ipv4Net>,
    /// Also print the security group's AZURE_NSG_ID, for the NICs of a subnet that has another group
    #[arg(long)]
    security_group: bool,
    /// Make no security group
    #[arg(long, conflicts_with_all = ["security_group", "node_ranges"])]
    no_security_group: bool,
    /// Put a subnet behind the security group even if it has VMs in it
    #[arg(short, long)]
    yes: bool,
    /// Tags for what is created, beside those in TAGS
    #[arg(long, value_name = "NAME=VALUE,...", value_parser = config::tags)]
    tags: Vec<BTreeMap<String, String>>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: Flags<config::Network>,
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Setup(args) => set_up(args).await,
        Command::Teardown(args) => tear_down(args).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

async fn tear_down(args: Teardown) -> anyhow::Result<()> {
    let config = args.flags.load().await?;
    super::begin(&config.process);
    let (network, name) = args.place.resolve(&config)?;
    let arm = Arm::new(&config.account)?;
    let network::Teardown { ours, left, needed, network_is_missing } =
        network::Teardown::plan(&arm, &network, &name).await?;
    if network_is_missing {
        output::note(&format!(
            "warning: {network} does not exist; check --vnet, unless it was deleted"
        ));
    }
    for id in left {
        output::note(&format!("Leaving {id}: nothing proves that `network setup` made it"));
    }
    if let Some((id, subnet)) = needed {
        output::note(&format!("Leaving {id}: the subnet {subnet} is behind it"));
    }
    if ours.is_empty() {
        output::note("There is nothing to delete.");
    } else if args.dry_run {
        let mut table = Table::new(&["ACTION", "RESOURCE"]);
        ours.iter().for_each(|(description, _)| table.row(["delete", description]));
        table.print()?;
    } else {
        if !args.yes {
            let all = Vec::from_iter(ours.iter().map(|(description, _)| &**description));
            output::confirm(&format!("Delete {}?", all.join(", ")), "nothing was deleted")?;
        }
        for (description, id) in &ours {
            output::note(&format!("Deleting {description}"));
            network::remove(&arm, id).await?;
        }
    }
    Ok(())
}

async fn set_up(args: Setup) -> anyhow::Result<()> {
    let config = args.flags.load().await?;
    super::begin(&config.process);
    let (network, name) = args.place.resolve(&config)?;
    let range = args.cidr.map(Range::Exactly).or(args.prefix_length.map(Range::OfLength));
    let arm = Arm::new(&config.account)?;
    let clusters = match network::clusters(&arm, &network).await {
        Ok(clusters) => clusters,
        Err(error @ azure::Error::Login { .. }) => return Err(error.into()),
        Err(error) => {
            output::note(&format!(
                "Cannot read the cluster's pod and service ranges, so only AKS's default ones are \
                 avoided: {error}"
            ));
            Clusters::default()
        }
    };
    let wanted = Wanted {
        network,
        name,
        range: range.unwrap_or(Range::Any),
        route_table: args.route_table,
        security_group: (!args.no_security_group).then_some(config.ports),
        node_ranges: args.node_ranges,
        may_restrict: args.yes,
        tags: config.tags.into_iter().chain(args.tags.into_iter().flatten()).collect(),
        clusters,
    };

    let plan = match args.dry_run {
        true => network::plan(&arm, &wanted).await?,
        false => network::set_up(&arm, &wanted, announce).await?,
    };
    if let Some(warning) = &plan.warning {
        output::note(&format!("warning: {warning}"));
    }
    if args.dry_run {
        return Ok(print_plan(&plan.steps)?);
    }
    output::print(&format!("SUBNET_ID={}\n", plan.subnet))?;
    if let Some(group) = plan.security_group.filter(|_| args.security_group) {
        output::print(&format!("AZURE_NSG_ID={group}\n"))?;
    }
    Ok(())
}

fn print_plan(steps: &[Step]) -> std::io::Result<()> {
    let mut table = Table::new(&["ACTION", "RESOURCE", "GROUP"]);
    for step in steps {
        let action = match step.action {
            Action::Create(_) => "create",
            Action::Retry(_) => "retry",
            Action::Update { .. } => "update",
            Action::Wait => "wait for",
            Action::Keep => "keep",
        };
        table.row([
            action,
            &step.description,
            step.id.segment("resourceGroups").unwrap_or_default(),
        ]);
    }
    table.print()
}

fn announce(Step { description, action, .. }: &Step) {
    output::note(&match action {
        Action::Create(_) => format!("Creating {description}"),
        Action::Retry(_) => format!("Retrying {description}, which had failed"),
        Action::Update { .. } => format!("Updating {description}"),
        Action::Wait => format!("Waiting for {description}"),
        Action::Keep => format!("Keeping {description}, which is there already"),
    });
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = config::clean(text);
    let valid = name.len() <= 80
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with(['-', '.'])
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    valid.then(|| name.to_owned()).ok_or(
        "expected up to 80 letters, digits, hyphens, dots and underscores, with a letter or digit at each end",
    )
}

fn prefix_length(text: &str) -> Result<u8, String> {
    let length = config::clean(text).trim_start_matches('/').parse().ok();
    let length = length.filter(|length| (2..=LONGEST_PREFIX).contains(length));
    length.ok_or(format!("expected 2 to {LONGEST_PREFIX}"))
}

fn node_range(text: &str) -> Result<Ipv4Net, &'static str> {
    let text = config::clean(text);
    let range = text.parse::<Ipv4Net>().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from));
    range.map(|range| range.trunc()).map_err(|_| "expected an IPv4 range such as 10.224.0.0/16")
}

fn cidr(text: &str) -> Result<Ipv4Net, String> {
    match config::clean(text).parse::<Ipv4Net>() {
        Err(_) => Err("expected an IPv4 range such as 10.225.0.0/16".into()),
        Ok(range) if range.prefix_len() > LONGEST_PREFIX => {
            Err(format!("Azure's smallest subnet is a /{LONGEST_PREFIX}"))
        }
        Ok(range) if range != range.trunc() => {
            Err(format!("that range begins at {}", range.trunc()))
        }
        Ok(range) => Ok(range),
    }
}
