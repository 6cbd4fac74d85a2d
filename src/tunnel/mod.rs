//! Joins a pod's network namespace to its VM with VXLAN, over netlink.
//!
//! A tunnel is kernel state and nothing else: a VXLAN link inside the pod's namespace, whose UDP
//! socket is in the node's, and two filters that swap frames between that link and the pod's
//! interface. It outlives the daemon, and it goes when the namespace goes.

mod conntrack;
mod differences;
mod error;
mod firewall;
mod inspect;
mod netfilter;
mod netlink;
pub mod netns;
mod options;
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
use netlink::Netlink;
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
}

impl Tunnels {
    /// `known` are namespaces that may hold a tunnel of an earlier daemon's.
    pub async fn new(options: Options, known: Vec<PathBuf>) -> Self {
        let mut ranges = conntrack::Ranges::from([(options.port, options.min_vni)]);
        let existing = survey::survey(known).await.unwrap_or_else(|error| {
            tracing::debug!("cannot look for running pods' tunnels: {error}");
            Vec::new()
        });
        for Found { link, .. } in existing {
            let lowest = ranges.entry(link.port).or_insert(link.vni);
            *lowest = link.vni.min(*lowest);
        }
        let exempted = netns::on_thread(move || conntrack::exempt(&ranges)).await;
        if let Err(error) = exempted.flatten() {
            tracing::warn!(
                "cannot exempt tunnel traffic from connection tracking: {error}. Pods will work, \
                 but busy ones use up conntrack entries; the exemption needs nf_tables and nft_ct"
            );
        }
        Self {
            options: Arc::new(options),
            turns: Arc::new(std::array::from_fn(|_| Arc::default())),
            reservations: Reservations::default(),
        }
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
        let (options, vnis) = (self.options.clone(), self.reservations.draws(self.options.min_vni));
        self.change(netns, async move |ends| ends.open(&options, vnis).await).await
    }

    /// Draws a VNI for a VM that has no pod yet.
    pub async fn reserve(&self) -> Result<Reserved, Error> {
        let (taken, min_vni) = (survey::survey([]).await?, self.options.min_vni);
        let mut draws = self.reservations.draws(min_vni);
        let vni = draws.find(|vni| taken.iter().all(|tunnel| tunnel.link.vni != *vni));
        Ok(self.reservations.reserve(vni.ok_or(Error::NoFreeVni(min_vni))?))
    }

    /// [`Self::open`], of that VNI alone.
    pub async fn open_reserved(&self, netns: &Netns, reserved: &Reserved) -> Result<u32, Error> {
        let (options, vnis) = (self.options.clone(), std::iter::once(reserved.vni));
        self.change(netns, async move |ends| ends.open(&options, vnis).await).await
    }

    /// The address and the port that VMs send to.
    pub async fn node_end(&self) -> Result<(Ipv4Net, u16), Error> {
        let options = self.options.clone();
        netlink::session(async move |node| {
            let (_, address) = inspect::underlay(&options, node).await?;
            Ok((address, options.port))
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
        let interface = interface.to_owned();
        self.change(netns, async move |ends| ends.connect(&interface, remote).await).await
    }

    /// Undoes whatever [`Self::open`] and [`Self::connect`] did. Already gone counts as done.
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
