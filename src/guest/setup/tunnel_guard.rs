//! The guest's end of the tunnel takes packets only from its node.
//!
//! Azure lets no VM forge its address, and the node forwards no pod's packets to this port.

use crate::pod::{PodNetwork, Step, StepName};

/// The rules are in the VM's own namespace, where the tunnel's socket is, out of the pod's reach.
pub fn step(network: &PodNetwork) -> Step {
    let rule = format!("iptables -w -I INPUT -p udp --dport {}", network.tunnel_port);
    let mut script = format!("{rule} ! -s {} -j DROP\n", network.node_address.addr());
    if let Some(address) = network.other_node_address {
        script += &format!("{rule} -s {address} -j ACCEPT\n");
    }
    Step::new(StepName::TunnelGuard, script)
}
