//! Joins a pod's network namespace to its VM with VXLAN, over netlink.
//!
//! A tunnel is kernel state and nothing else: a VXLAN link inside the pod's namespace, whose UDP
//! socket is in the node's, and two filters that swap frames between that link and the pod's
//! interface. It outlives the daemon, and it goes when the namespace goes.

mod conntrack;
mod error;
mod inspect;
mod netlink;
pub mod netns;
mod routes;
mod vxlan;

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use ipnet::Ipv4Net;
use tokio::sync::Mutex;

pub use error::Error;
pub use netns::Netns;

use crate::pod::PodNetwork;
use netlink::Netlink;

/// VNIs have 24 bits.
pub const MAX_VNI: u32 = (1 << 24) - 1;

#[derive(Clone, Debug)]
pub struct Options {
    /// The UDP port, the same at both ends.
    pub port: u16,
    /// At most [`MAX_VNI`].
    pub min_vni: u32,
    /// The node's interface that VMs send to. By default, the one with the default route.
    pub host_interface: Option<String>,
    /// Extra destinations for the VM to route through the pod's default gateway.
    pub pod_subnets: Vec<Ipv4Net>,
}

/// The node's tunnels. Every call is safe to repeat, to overlap and to abandon.
#[derive(Clone)]
pub struct Tunnels {
    options: Arc<Options>,
    /// Work goes on when its caller leaves, so it takes turns: a `release` must not overtake an
    /// abandoned `claim`. Namespaces share a fixed set of locks.
    turns: Arc<[Arc<Mutex<()>>; 64]>,
}

impl Tunnels {
    pub async fn new(options: Options) -> Self {
        let Options { port, min_vni, .. } = options;
        let exempted = netns::on_thread(move || conntrack::exempt(port, min_vni)).await;
        if let Err(error) = exempted.flatten() {
            tracing::warn!(
                "cannot exempt tunnel traffic from connection tracking: {error}. Pods will work, \
                 but busy ones use up conntrack entries; the exemption needs nf_tables and nft_ct"
            );
        }
        Self {
            options: Arc::new(options),
            turns: Arc::new(std::array::from_fn(|_| Arc::default())),
        }
    }

    /// Reads the network that the CNI gave a pod. It changes nothing.
    pub async fn inspect(&self, path: &Path) -> Result<(Netns, PodNetwork), Error> {
        let (options, path) = (self.options.clone(), path.to_owned());
        netlink::session(async move |node| {
            let (netns, _) = Netns::enter_pod(&path)?;
            let network = inspect::pod_network(&options, node, &Netlink::open()?, &path).await?;
            Ok((netns, network))
        })
        .await
    }

    /// Draws a VNI that no link on the node has, and holds it until [`Self::release`].
    pub async fn claim(&self, netns: &Netns) -> Result<u32, Error> {
        let options = self.options.clone();
        self.change(netns, async move |ends| ends.claim(&options).await).await
    }

    /// Sends everything that reaches the pod's `interface` to the VM at `remote`, and back.
    pub async fn connect(
        &self,
        netns: &Netns,
        interface: &str,
        remote: Ipv4Addr,
    ) -> Result<(), Error> {
        let interface = interface.to_owned();
        self.change(netns, async move |ends| ends.connect(&interface, remote).await).await
    }

    /// Undoes whatever [`Self::claim`] and [`Self::connect`] did. Already gone counts as done.
    pub async fn release(&self, netns: &Netns, interface: &str) -> Result<(), Error> {
        let interface = interface.to_owned();
        let released = self.change(netns, async move |ends| ends.release(&interface).await);
        match released.await {
            Err(Error::Gone(_)) => Ok(()),
            result => result,
        }
    }

    async fn change<T: Send + 'static>(
        &self,
        netns: &Netns,
        work: impl AsyncFnOnce(vxlan::Ends<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = &self.turns[netns.inode() as usize % self.turns.len()];
        let turn = turn.clone().lock_owned().await;
        let netns = netns.clone();
        netlink::session(async move |node| {
            let _turn = turn;
            let file = &netns.enter()?;
            let pod = &Netlink::open()?;
            work(vxlan::Ends { node, pod, file }).await
        })
        .await
    }
}
