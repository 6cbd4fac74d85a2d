//! The fixed names, ids and addresses of the simulated subscription.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

pub const TENANT: &str = "11111111-1111-4111-8111-111111111111";
pub const CLIENT_ID: &str = "22222222-2222-4222-8222-222222222222";
pub const CLIENT_SECRET: &str = "simulated-client-secret";
/// Entra accepts any federated token that begins with this.
pub const FEDERATED_TOKEN: &str = "simulated-federated-token";
/// Every access token begins with this, so that a test can search a log for one.
pub const ACCESS_TOKEN: &str = "simulated-access-token";
/// Signs the URLs of operations and serial logs, which belong in no log either.
pub const SIGNATURE: &str = "simulated-signature";

pub const SUBSCRIPTION: &str = "00000000-0000-4000-8000-000000000000";
pub const REGION: &str = "eastus2";
/// Holds the pod VMs and the private gallery.
pub const VM_GROUP: &str = "peerpods";
/// Is empty, for the disks of volumes.
pub const DISK_GROUP: &str = "peerpod-disks";
/// Holds the network, as an AKS cluster's node resource group does.
pub const NETWORK_GROUP: &str = "aks-nodes";

pub const COMMUNITY_IMAGE: &str = "/CommunityGalleries/podvms/Images/podvm/Versions/1.0.0";

/// The virtual network. Every private address comes from it.
pub const ADDRESS_SPACE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 224, 0, 0), 12);
pub const NODE_SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 224, 0, 0), 16);
/// The part of the node subnet that is kept for nodes and never given to a VM.
pub const NODE_ADDRESSES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 224, 0, 0), 24);
pub const POD_VM_SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 225, 0, 0), 16);
/// Public addresses come from a range that is reserved for documentation. Its first host, .1, is
/// never handed out.
pub const PUBLIC_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(203, 0, 113, 0), 24);

/// The id of a resource group.
pub fn group(name: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{name}")
}

/// The id of a Compute resource in [`VM_GROUP`], such as `disks/data`.
pub fn compute(path: &str) -> String {
    format!("{}/providers/Microsoft.Compute/{path}", group(VM_GROUP))
}

/// The id of a Network resource in [`NETWORK_GROUP`], such as `natGateways/egress`.
pub fn network(path: &str) -> String {
    format!("{}/providers/Microsoft.Network/{path}", group(NETWORK_GROUP))
}

pub fn virtual_network() -> String {
    network("virtualNetworks/aks-vnet")
}

pub fn node_subnet() -> String {
    network("virtualNetworks/aks-vnet/subnets/aks-subnet")
}

/// A user-assigned identity that a VM may be given.
pub fn vm_identity() -> String {
    format!(
        "{}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pod-vms",
        group(VM_GROUP)
    )
}

pub fn pod_vm_subnet() -> String {
    network("virtualNetworks/aks-vnet/subnets/peerpods")
}

/// Whether `location`, in either spelling (`East US 2`, `eastus2`), is the simulated region.
pub fn is_our_region(location: &str) -> bool {
    let location = location.replace(' ', "");
    location.eq_ignore_ascii_case(REGION)
}
