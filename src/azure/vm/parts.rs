//! The NIC, OS disk and public IP that Azure makes with a VM.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::Deserialize;

use super::body::os_disk_name;
use super::{PartKind, Vm};
use crate::azure::{Arm, Error, Reference, Request, ResourceId, api};
use crate::clock;

/// The ids of a VM's parts. They carry no tags, so these ids are the only proof that they are ours.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    pub nic: Option<ResourceId>,
    pub os_disk: Option<ResourceId>,
    pub public_ip: Option<ResourceId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub private: Ipv4Addr,
    pub public: Option<Ipv4Addr>,
}

impl Addresses {
    /// Where a tunnel from `node` leads. It is unauthenticated, so it uses the public address only
    /// when the node is outside the virtual network.
    pub fn seen_from(self, node: Ipv4Addr) -> Ipv4Addr {
        let is_shared = matches!(node.octets(), [100, 64..128, ..]);
        let node_is_public =
            !(node.is_private() || is_shared || node.is_link_local() || node.is_loopback());
        self.public.filter(|_| node_is_public).unwrap_or(self.private)
    }

    /// The forwarder's address on the tunnel's side, and its other one.
    pub fn forwarder(self, node: Ipv4Addr, port: u16) -> (SocketAddr, Option<SocketAddr>) {
        let first = self.seen_from(node);
        ((first, port).into(), self.other_than(first).map(|other| (other, port).into()))
    }

    fn other_than(self, address: Ipv4Addr) -> Option<Ipv4Addr> {
        self.public.into_iter().chain([self.private]).find(|other| *other != address)
    }
}

impl Parts {
    pub fn ids(&self) -> impl Iterator<Item = (PartKind, &ResourceId)> {
        let all = [
            (PartKind::Nic, &self.nic),
            (PartKind::OsDisk, &self.os_disk),
            (PartKind::PublicIp, &self.public_ip),
        ];
        all.into_iter().filter_map(|(kind, id)| Some((kind, id.as_ref()?)))
    }

    /// The parts of a VM that we made, known even before they exist.
    pub fn of(vm: &Vm, with_public_ip: bool) -> Self {
        Self {
            nic: vm.nic.clone(),
            os_disk: vm.os_disk.clone().or_else(|| vm.id.sibling("disks", &os_disk_name(&vm.name))),
            public_ip: (vm.nic.as_ref().filter(|_| with_public_ip))
                .and_then(|nic| nic.sibling("publicIPAddresses", nic.name())),
        }
    }
}

#[derive(Deserialize)]
pub struct Nic {
    properties: NicProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NicProperties {
    #[serde(default)]
    ip_configurations: Vec<IpConfiguration>,
}

#[derive(Deserialize)]
struct IpConfiguration {
    properties: IpProperties,
}

#[derive(Deserialize)]
struct IpProperties {
    #[serde(rename = "privateIPAddress")]
    private: Option<std::net::IpAddr>,
    #[serde(rename = "publicIPAddress")]
    public: Option<Reference>,
}

impl Nic {
    /// The private IPv4 address, and the id of the public IP in front of it.
    pub fn address(self) -> Option<(Ipv4Addr, Option<ResourceId>)> {
        self.properties.ip_configurations.into_iter().find_map(|IpConfiguration { properties }| {
            match properties.private? {
                std::net::IpAddr::V4(address) => Some((address, properties.public.map(|ip| ip.id))),
                std::net::IpAddr::V6(_) => None,
            }
        })
    }
}

#[derive(Deserialize)]
pub struct PublicIp {
    pub properties: PublicIpProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PublicIpProperties {
    pub ip_address: Option<Ipv4Addr>,
}

impl Arm {
    /// A NIC's addresses, if it exists and has them all yet.
    pub async fn addresses(&self, nic: &ResourceId) -> Result<Option<Addresses>, Error> {
        let nic: Option<Nic> = self.find(Request::get("get_nic", nic, api::NETWORK)).await?;
        let Some((private, public_ip)) = nic.and_then(Nic::address) else {
            return Ok(None);
        };
        let Some(public_ip) = public_ip else {
            return Ok(Some(Addresses { private, public: None }));
        };
        let ip: Option<PublicIp> =
            self.find(Request::get("get_public_ip", public_ip, api::NETWORK)).await?;
        let public = ip.and_then(|ip| ip.properties.ip_address);
        Ok(public.map(|public| Addresses { private, public: Some(public) }))
    }

    /// The addresses of every NIC in a resource group, by two lists however many there are.
    pub async fn addresses_in(
        &self,
        group: &ResourceId,
    ) -> Result<HashMap<ResourceId, Addresses>, Error> {
        #[derive(Deserialize)]
        struct Listed<T> {
            id: ResourceId,
            #[serde(flatten)]
            resource: T,
        }
        let list = |label, kind| {
            Request::get(label, format!("{group}/providers/Microsoft.Network/{kind}"), api::NETWORK)
        };
        let nics: Vec<Listed<Nic>> = self.list(list("list_nics", "networkInterfaces")).await?;
        let nics = nics.into_iter().filter_map(|nic| Some((nic.id, nic.resource.address()?)));
        let nics: Vec<_> = nics.collect();
        // A role for private VMs may not read public IPs, and need not.
        let mut public = HashMap::new();
        if nics.iter().any(|(_, (_, public_ip))| public_ip.is_some()) {
            let ips: Vec<Listed<PublicIp>> =
                self.list(list("list_public_ips", "publicIPAddresses")).await?;
            public.extend(ips.into_iter().map(|ip| (ip.id, ip.resource.properties.ip_address)));
        }
        let addresses = nics.into_iter().map(|(nic, (private, public_ip))| {
            let public = public_ip.and_then(|id| *public.get(&id)?);
            (nic, Addresses { private, public })
        });
        Ok(addresses.collect())
    }

    /// Waits for a new VM's addresses. Its NIC is not there at first.
    pub async fn wait_for_addresses(
        &self,
        vm: &ResourceId,
        parts: &Parts,
    ) -> Result<Addresses, Error> {
        // The guest needs far longer to boot than the NIC to appear, so there is no call to hurry.
        let mut waits = clock::backoff(Duration::from_secs(2), Duration::from_secs(5));
        loop {
            tokio::time::sleep(waits.next().unwrap_or_default()).await;
            let read = async {
                let nic = match &parts.nic {
                    Some(nic) => Some(nic.clone()),
                    None => self.find_vm(vm).await?.and_then(|vm| vm.nic),
                };
                match nic {
                    Some(nic) => self.addresses(&nic).await,
                    None => Ok(None),
                }
            };
            match read.await {
                Ok(Some(found)) if found.public.is_some() || parts.public_ip.is_none() => {
                    return Ok(found);
                }
                Err(error) if !error.is_transient() => return Err(error),
                _ => {}
            }
        }
    }
}
