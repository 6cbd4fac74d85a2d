//! What can go wrong with a pod's network.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::pod::Mac;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the pod's network namespace {path:?} {flaw}: {}", flaw.fix())]
    Unusable { path: PathBuf, flaw: Flaw },
    #[error("the pod's network namespace {0:?} is gone")]
    Gone(PathBuf),
    #[error(
        "the node has no IPv4 default route to tell which interface pod VMs should send to: name \
         it with --host-interface"
    )]
    NoNodeRoute,
    #[error(
        "the node has no interface {0:?} with an IPv4 address that pod VMs can send to: check \
         --host-interface"
    )]
    NoNodeAddress(String),
    #[error("found no free VXLAN id from {0} up: lower --vxlan-min-id")]
    NoFreeVni(u32),
    #[error(
        "something else on the node holds UDP port {0}, such as the CNI's own VXLAN device: choose \
         another VXLAN_PORT"
    )]
    PortTaken(u16),
    #[error(
        "cannot install the nftables rules that keep strangers' packets out of pods' tunnels: {0}; \
         the daemon needs the NET_ADMIN capability, and the node's kernel nf_tables"
    )]
    Unguarded(io::Error),
    #[error("cannot {action}: {cause}{}", advice(cause))]
    Kernel { action: &'static str, cause: io::Error },
}

/// Why a path cannot serve as a peer pod's network.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("is not an absolute path")]
    NotAbsolute,
    #[error("does not exist")]
    Missing,
    #[error("is not a network namespace")]
    NotANamespace,
    #[error("is the node's own")]
    NodesOwn,
    #[error("has no IPv4 default route")]
    NoDefaultRoute,
    #[error("has no IPv4 address on {0}")]
    NoAddress(String),
    #[error("has several IPv4 addresses on {0}")]
    SeveralAddresses(String),
    #[error("has its default route on {0}, which is not an Ethernet interface")]
    NotEthernet(String),
    #[error("has the MAC address {1} on {0}, which the pod's VM cannot take")]
    UnusableMac(String, Mac),
    #[error(
        "has one MAC address at both ends of {0}, so the pod's VM would drop all that it is sent"
    )]
    SharedMac(String),
    #[error("has ARP off on {0}, so the pod's VM could not find its gateway")]
    ArpOff(String),
}

impl Error {
    /// Whether the request is at fault, and not the node.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Unusable { .. } | Self::Gone(_))
    }

    /// For `map_err`: says what was being done.
    pub(super) fn during<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Kernel { action, cause: cause.into() }
    }
}

impl Flaw {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::NotAbsolute => "the container runtime must give the whole path",
            Self::NodesOwn => "a peer pod cannot use hostNetwork",
            Self::Missing | Self::NotANamespace => {
                "mount the node's /run/netns into the daemon's container, with HostToContainer \
                 propagation"
            }
            Self::NoDefaultRoute => "check the CNI's configuration",
            Self::NoAddress(_) | Self::SeveralAddresses(_) => "a peer pod needs exactly one",
            Self::NotEthernet(_) | Self::UnusableMac(..) | Self::SharedMac(_) | Self::ArpOff(_) => {
                "have the CNI make an ordinary veth pair"
            }
        }
    }

    pub(super) fn at(self, path: impl Into<PathBuf>) -> Error {
        Error::Unusable { path: path.into(), flaw: self }
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EPERM) => "; the daemon needs the NET_ADMIN and SYS_ADMIN capabilities",
        Some(Errno::EOPNOTSUPP | Errno::ENOENT) => {
            "; the node's kernel needs vxlan, sch_ingress, cls_u32, act_mirred and nf_tables"
        }
        _ => "",
    }
}
