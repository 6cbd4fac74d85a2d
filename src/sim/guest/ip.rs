//! The guest's `ip`: `ip -n NAME -batch -`, with the few commands that change a pod's network.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv6Net;
use nix::sched::{CloneFlags, setns};
use rtnetlink::packet_route::route::RouteProtocol;
use rtnetlink::{LinkUnspec, RouteMessageBuilder};

use super::pod_network::parse_mac;
use crate::sim::net::netlink::{Netlink, index, route};
use crate::sim::net::netns::sysctl;

/// A variable that names the commands which are to fail, by their first word.
pub const FAILS: &str = "SIM_IP_FAILS";

/// Like the real one, it stops at the first line that fails.
pub fn run(args: &[&str]) -> Result<ExitCode> {
    let ["-n", name, "-batch", "-"] = args else { bail!("ip {args:?} is not simulated") };
    setns(File::open(format!("/run/netns/{name}"))?, CloneFlags::CLONE_NEWNET)?;
    let (netlink, failing) = (Netlink::open()?, std::env::var(FAILS).ok());
    for line in io::stdin().lines() {
        let line = line?;
        let words = Vec::from_iter(line.split_whitespace());
        ensure!(failing.is_none() || words.first().copied() != failing.as_deref(), "{line} failed");
        execute(&netlink, &words).with_context(|| format!("{line} failed"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn execute(netlink: &Netlink, words: &[&str]) -> Result<()> {
    let link = |name| index(name).map(LinkUnspec::new_with_index);
    match *words {
        ["link", "set", "dev", name, "up"] => netlink.set_up(name),
        ["link", "set", "dev", name, "down"] => netlink.set_link(link(name)?.down().build()),
        ["link", "set", "dev", name, "name", new, "address", mac, "mtu", mtu] => {
            let link = link(name)?.name(new.to_owned()).address(parse_mac(mac)?.to_vec());
            netlink.set_link(link.mtu(mtu.parse()?).build())
        }
        ["address", "add", address, "broadcast", "+", "dev", name] => {
            netlink.add_address(index(name)?, address.parse()?)
        }
        ["address", "del", address, "dev", name] => {
            netlink.delete_address(index(name)?, address.parse()?)
        }
        ["route", "add", to, "dev", name] => {
            netlink.add_route(route(to.parse()?, index(name)?, None).build())
        }
        ["route", "add", to, "via", gateway, "dev", name] => {
            netlink.add_route(route(to.parse()?, index(name)?, Some(gateway.parse()?)).build())
        }
        ["route", "del", to, "dev", name] => {
            let any_protocol =
                route(to.parse()?, index(name)?, None).protocol(RouteProtocol::Unspec);
            netlink.delete_route(any_protocol.build())
        }
        ["neighbour", "add", address, "lladdr", mac, "dev", name] => {
            netlink.add_neighbour(index(name)?, address.parse::<Ipv4Addr>()?, parse_mac(mac)?)
        }
        ["address", "add", address, "nodad", "noprefixroute", "dev", name] => {
            // Unlike a real guest's, its links start without IPv6.
            sysctl(&format!("ipv6/conf/{name}/disable_ipv6"), "0")?;
            netlink.add_ipv6_address(index(name)?, address.parse()?)
        }
        ["route", "replace", to, "dev", name] => {
            netlink.add_route(ipv6_route(to.parse()?, index(name)?).build())
        }
        ["route", "replace", to, "via", gateway, "dev", name] => {
            let route = ipv6_route(to.parse()?, index(name)?);
            netlink.add_route(route.gateway(gateway.parse()?).build())
        }
        ["neighbour", "replace", address, "lladdr", mac, "dev", name] => {
            netlink.add_neighbour(index(name)?, address.parse::<Ipv6Addr>()?, parse_mac(mac)?)
        }
        _ => bail!("it is not simulated"),
    }
}

fn ipv6_route(to: Ipv6Net, link: u32) -> RouteMessageBuilder<Ipv6Addr> {
    let route = RouteMessageBuilder::<Ipv6Addr>::new();
    route.destination_prefix(to.addr(), to.prefix_len()).output_interface(link)
}
