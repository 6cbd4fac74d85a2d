//! Joins a pod's network namespace to its VM with VXLAN, over netlink.
//!
//! A tunnel is kernel state and nothing else: a VXLAN link inside the pod's namespace, whose UDP
//! socket is in the node's, and two filters that swap frames between that link and the pod's
//! interface. It outlives the daemon, and it goes when the namespace goes. The [`guard`] decides who
//! may send into it.

mod conntrack;
mod differences;
mod error;
mod firewall;
mod guard;
mod inspect;
mod ipv6;
mod netlink;
pub mod netns;
pub mod nft;
mod options;
mod port_forward;
mod probe;
mod redirect;
mod reserved;
mod routes;
mod survey;
mod trial;
mod vxlan;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::Ipv4Net;
use tokio::sync::Mutex;

pub use differences::Differences;
pub use error::{Error, Flaw};
pub use netns::Netns;
pub use options::{MAX_VNI, Options};
pub use probe::check;
pub use reserved::Reserved;
pub use trial::trial;

use crate::pod::PodNetwork;
use guard::Guard;
use netlink::{Netlink, Vxlan};
use nft::Nftables;
use reserved::Reservations;
use survey::Found;

/// What a pod's namespace holds.
pub struct Inspection {
    pub netns: Netns,
    pub network: PodNetwork,
    pub differences: Differences,
}

/// The node's tunnels. Every call is safe to repeat, to overlap and to abandon.
#[derive(Clone)]
pub struct Tunnels {
    options: Arc<Options>,
    /// Work goes on when its caller leaves, so it takes turns: a `release` must not overtake an
    /// abandoned `open`. Namespaces share a fixed set of locks.
    turns: Arc<[Arc<Mutex<()>>; 64]>,
    reservations: Reservations,
    guard: Arc<Guard>,
}

impl Tunnels {
    /// `known` are namespaces that may hold a tunnel of an earlier daemon's.
    /// [`Self::keep_guard`] finds them.
    pub fn new(options: Options, known: Vec<PathBuf>) -> Self {
        Self {
            guard: Arc::new(Guard::new(options.clone(), known)),
            options: Arc::new(options),
            turns: Arc::new(std::array::from_fn(|_| Arc::default())),
            reservations: Reservations::default(),
        }
    }

    /// Installs the rules of every tunnel on the node, unless they are in place. `subnets` are
    /// those of pod VMs.
    pub async fn keep_guard(&self, subnets: Vec<Ipv4Net>) -> Result<(), Error> {
        let (guard, same) = (self.guard.clone(), subnets.clone());
        if netns::on_thread(move || guard.is_intact(&same)).await.unwrap_or(false) {
            return Ok(());
        }
        let guard = self.guard.clone();
        netlink::session(async move |node| guard.keep(node, subnets).await).await
    }

    /// Reads the network that the CNI gave a pod. It changes nothing.
    pub async fn inspect(&self, path: &Path) -> Result<Inspection, Error> {
        let (options, path) = (self.options.clone(), path.to_owned());
        netlink::session(async move |node| {
            let (netns, _) = Netns::enter_pod(&path)?;
            let pod = Netlink::open()?;
            let (network, link) = inspect::pod_network(&options, node, &pod, &path).await?;
            Ok(Inspection { netns, network, differences: differences::find(&pod, &link).await })
        })
        .await
    }

    /// What the namespace of a running pod holds by now.
    pub async fn differences(&self, netns: &Netns, interface: &str) -> Result<Differences, Error> {
        let (interface, path) = (interface.to_owned(), netns.path.clone());
        self.change(netns, async move |ends| {
            let link = ends.pod.link_named(&interface).await?.ok_or(Error::Gone(path))?;
            Ok(differences::find(ends.pod, &link).await)
        })
        .await
    }

    /// The namespace whose tunnel leads to one of a VM's addresses, if there is one.
    pub async fn find(&self, addresses: &[Ipv4Addr]) -> Result<Option<Netns>, Error> {
        let mut tunnels = survey::survey([]).await?.into_iter();
        let leads_there = |it: &Found| it.link.remote.is_some_and(|vm| addresses.contains(&vm));
        Ok(tunnels.find(leads_there).map(|found| found.netns))
    }

    /// Draws a VNI that no link on the node has, and holds it until [`Self::release`].
    pub async fn open(&self, netns: &Netns) -> Result<u32, Error> {
        let vnis = self.reservations.draws(self.options.min_vni);
        self.open_one_of(netns, vnis).await
    }

    /// Draws a VNI for a VM that has no pod yet.
    pub async fn reserve(&self) -> Result<Reserved, Error> {
        let (taken, min_vni) = (survey::survey([]).await?, self.options.min_vni);
        let mut draws = self.reservations.draws(min_vni);
        let vni = draws.find(|vni| taken.iter().all(|tunnel| tunnel.link.vni != *vni));
        Ok(self.reservations.reserve(vni.ok_or(Error::NoFreeVni(min_vni))?))
    }

    /// For a VM that an earlier daemon has booted with that VNI.
    pub fn reserve_again(&self, vni: u32) -> Reserved {
        self.reservations.reserve(vni)
    }

    /// [`Self::open`], of that VNI alone.
    pub async fn open_reserved(&self, netns: &Netns, reserved: &Reserved) -> Result<u32, Error> {
        self.open_one_of(netns, std::iter::once(reserved.vni)).await
    }

    async fn open_one_of(
        &self,
        netns: &Netns,
        vnis: impl Iterator<Item = u32> + Send + 'static,
    ) -> Result<u32, Error> {
        let (options, guard, own) = (self.options.clone(), self.guard.clone(), netns.clone());
        self.change(netns, async move |ends| {
            let vni = ends.create(&options, vnis).await?;
            guard.admit(ends.node, &own, guard::Id { port: options.port, vni }, None).await?;
            ends.open_port(options.port).await.map(|()| vni)
        })
        .await
    }

    /// The address and the port that VMs send to.
    pub async fn node_end(&self) -> Result<(Ipv4Net, u16), Error> {
        let options = self.options.clone();
        netlink::session(async move |node| {
            Ok((inspect::underlay(&options, node).await?.address, options.port))
        })
        .await
    }

    /// Sends everything that reaches the pod's `interface` to the VM at `remote`, and back.
    pub async fn connect(
        &self,
        netns: &Netns,
        interface: &str,
        remote: Ipv4Addr,
    ) -> Result<(), Error> {
        let (interface, guard, own) = (interface.to_owned(), self.guard.clone(), netns.clone());
        self.change(netns, async move |ends| {
            let Vxlan { port, vni, .. } = ends.link().await?.vxlan.unwrap_or_default();
            guard.admit(ends.node, &own, guard::Id { port, vni }, Some(remote)).await?;
            ends.connect(&interface, remote).await
        })
        .await
    }

    /// Lets `kubectl port-forward` through a tunnel that is connected, until [`Self::release`].
    pub async fn forward_ports(&self, netns: &Netns, interface: &str) -> Result<(), Error> {
        let (interface, path) = (interface.to_owned(), netns.path.clone());
        self.change(netns, async move |vxlan::Ends { pod, .. }| {
            match (pod.link_named(&interface).await?, pod.link_named(vxlan::LINK).await?) {
                (Some(link), Some(tunnel)) => port_forward::add(pod, &link, &tunnel).await,
                _ => Err(Error::Gone(path)),
            }
        })
        .await
    }

    /// Undoes whatever [`Self::open`] and [`Self::connect`] did. Already gone counts as done.
    pub async fn release(&self, netns: &Netns, interface: &str) -> Result<(), Error> {
        let (interface, guard, own) = (interface.to_owned(), self.guard.clone(), netns.clone());
        let released = self.change(netns, async move |ends| {
            // Closed last, so that the kernel's wait for it and that for the link are one.
            let nftables = Nftables::open();
            // Rules that stay do no harm, and go with the namespace.
            let _ = nftables.as_ref().map(port_forward::remove);
            ends.release(&interface).await.inspect(|()| guard.forget(&own))
        });
        match released.await {
            Err(Error::Gone(_)) => {
                let (guard, netns) = (self.guard.clone(), netns.clone());
                let forgotten = netns::on_thread(move || guard.forget(&netns)).await;
                forgotten.map_err(Error::during("start a thread"))
            }
            result => result,
        }
    }

    async fn change<T: Send + 'static>(
        &self,
        netns: &Netns,
        work: impl AsyncFnOnce(vxlan::Ends<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = &self.turns[netns.inode as usize % self.turns.len()];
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
