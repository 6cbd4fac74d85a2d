//! Rules about a pod's network. The tunnel takes frames from its interface before the namespace's
//! own stack sees them, and the VM gets that interface's addresses and routes.

use crate::admission::facts::{Facts, Ipv6Obstacle};
use crate::admission::finding::{Objection, named, objection};
use crate::tunnel::{Differences, Flaw};

const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";

pub fn unusable(pod: &Facts) -> Option<Objection> {
    let (which, flaw) = match &pod.network {
        Some(network) => network.as_ref().err().map(|(path, flaw)| (format!(" {path:?}"), flaw))?,
        None => pod.spec()?.host_network.then_some((String::new(), &Flaw::NodesOwn))?,
    };
    objection(format!("the pod's network namespace{which} {flaw}"), flaw.fix())
}

pub fn second_network(pod: &Facts) -> Option<Objection> {
    let others = match &pod.network {
        Some(_) => {
            let Differences { other_links, bare_links, .. } = differences(pod)?;
            // A link that the pod has asked for counts with no address too.
            let asked_for = bare_links.iter().filter(|_| pod.annotation(MULTUS).is_some());
            named(other_links.iter().chain(asked_for))?
        }
        None => named(pod.annotation(MULTUS))?,
    };
    objection(
        format!(
            "only the interface with the default route reaches the pod's VM, so nothing would \
             answer on {others}"
        ),
        "give a peer pod one network",
    )
}

pub fn rules(pod: &Facts) -> Option<Objection> {
    let Differences { rules, unread, .. } = differences(pod)?;
    let Some(rules) = named(rules) else {
        return objection(
            format!(
                "the pod's network namespace may have rules that its VM would bypass: {}",
                unread.as_ref()?
            ),
            "see the daemon's log",
        );
    };
    objection(
        format!(
            "the pod's traffic bypasses the rules in its network namespace on the node, so what \
             they would block, redirect or encrypt passes as it is: {rules}"
        ),
        "NetworkPolicy works, and so do rules that an init container makes inside the pod: have a \
         mesh use its init container, and not its CNI plug-in or ambient mode",
    )
}

pub fn ipv6(pod: &Facts) -> Option<Objection> {
    let addresses = named(&differences(pod)?.ipv6)?;
    let (why, fix) = match pod.ipv6_obstacle? {
        Ipv6Obstacle::Mtu(mtu) => {
            (format!("its VM's MTU is {mtu}"), "raise the pod's and the node's MTU")
        }
        Ipv6Obstacle::Policy => (
            "its agent policy may refuse the hook that sets that up".to_owned(),
            "let the policy allow hooks, or give the pod's Services `ipFamilies: [IPv4]`",
        ),
    };
    objection(format!("the pod's IPv6 address {addresses} does not reach its VM, since {why}"), fix)
}

fn differences(pod: &Facts) -> Option<&Differences> {
    pod.network.as_ref()?.as_ref().ok()
}
