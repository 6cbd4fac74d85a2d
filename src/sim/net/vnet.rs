//! The virtual network: a router with one port for each machine, and no way out.
//!
//! Like Azure's, it is routed and has no broadcast. What it cannot deliver it drops in silence.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use ipnet::Ipv4Net;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::RouteType;

use super::netlink::{Mac, index, mac_of, route};
use super::netns::{Netns, sysctl};

const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 224, 0, 1);
/// The address that Azure answers every ARP request with.
const GATEWAY_MAC: Mac = [0x12, 0x34, 0x56, 0x78, 0x9a, 0xbc];

pub struct Vnet {
    router: Arc<Netns>,
    ports: AtomicU32,
}

impl Vnet {
    pub fn new() -> Result<Self> {
        let router = Netns::new()?;
        router.configure(|netlink| {
            sysctl("ipv4/ip_forward", "1")?;
            let the_rest = RouteMessageBuilder::<Ipv4Addr>::new().kind(RouteType::BlackHole);
            netlink.add_route(the_rest.build())
        })?;
        Ok(Self { router: Arc::new(router), ports: AtomicU32::new(0) })
    }

    /// Gives `machine` an `eth0` and a default route. No packet passes until the port is opened.
    ///
    /// Neighbours are permanent, because the kernel limits the learnt ones of all namespaces together.
    pub fn plug(
        &self,
        machine: &Netns,
        private: Ipv4Addr,
        public: Option<Ipv4Addr>,
    ) -> Result<Port> {
        let name = format!("port{}", self.ports.fetch_add(1, Ordering::Relaxed));
        let addresses: Vec<_> = [private].into_iter().chain(public).collect();
        let link = self.router.configure(|netlink| {
            let link = netlink.add_veth(&name, GATEWAY_MAC, machine, mac_of(private))?;
            set_forwarding(&name, false)?;
            for &address in &addresses {
                netlink.add_neighbour(link, address, mac_of(private))?;
            }
            Ok(link)
        })?;
        machine.configure(|netlink| {
            let eth0 = index("eth0")?;
            netlink.set_up("eth0")?;
            netlink.add_address(eth0, private.into())?;
            if let Some(public) = public {
                // Azure translates it, so a guest never finds it on its NIC.
                netlink.add_address(index("lo")?, public.into())?;
            }
            netlink.add_neighbour(eth0, GATEWAY, GATEWAY_MAC)?;
            let default = route(Ipv4Net::default(), eth0, Some(GATEWAY));
            netlink.add_route(default.onlink().build())
        })?;
        Ok(Port { router: Arc::clone(&self.router), name, link, addresses, open: false })
    }
}

/// A machine's place on the router. It goes when the machine's namespace does.
pub struct Port {
    router: Arc<Netns>,
    name: String,
    link: u32,
    addresses: Vec<Ipv4Addr>,
    open: bool,
}

impl Port {
    /// Lets packets pass both ways, or drops them.
    pub fn set_open(&mut self, open: bool) -> Result<()> {
        if open == self.open {
            return Ok(());
        }
        self.router.configure(|netlink| {
            set_forwarding(&self.name, open)?;
            self.addresses.iter().try_for_each(|&address| {
                let route = route(address.into(), self.link, None).build();
                if open {
                    // The address's last owner may still be shutting down.
                    netlink.prepend_route(route)
                } else {
                    netlink.delete_route(route)
                }
            })
        })?;
        self.open = open;
        Ok(())
    }
}

fn set_forwarding(port: &str, on: bool) -> Result<()> {
    let value = if on { "1" } else { "0" };
    sysctl(&format!("ipv4/conf/{port}/forwarding"), value)
}
