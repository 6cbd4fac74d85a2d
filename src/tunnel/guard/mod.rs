//! Lets a tunnel take packets only from its VM, and keeps the node's pods from sending into a VM's.
//!
//! VXLAN has no authentication: whoever knows a VNI could speak as the pod, or reach it past
//! NetworkPolicy. The rules are kernel state, like the tunnels, so they hold while no daemon runs.
//! Each names a tunnel or a subnet of pod VMs, so what an uninstall leaves stops nothing else.

mod table;

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use parking_lot::Mutex;
use tracing::warn;

pub use self::table::Id;
use self::table::{TABLE, Table, Tunnel};
use super::error::Error;
use super::netlink::Netlink;
use super::netns::Netns;
use super::nft::{Nftables, Transaction};
use super::survey::{self, Found};
use super::{Options, conntrack, inspect};

/// Its methods block, so they belong on a netlink session's thread.
pub struct Guard {
    options: Options,
    state: Mutex<State>,
}

struct State {
    /// Opened once, in the node's namespace, so that no pod's start waits for it to close.
    nftables: io::Result<Nftables>,
    table: Table,
    /// As [`Guard::keep`] was last told.
    subnets: Vec<Ipv4Net>,
    /// Until an earlier daemon's tunnels have been found, the namespaces that its journal names.
    to_adopt: Option<Vec<PathBuf>>,
}

impl Guard {
    /// It acts on the calling thread's namespace.
    pub fn new(options: Options, known: Vec<PathBuf>) -> Self {
        let state = State {
            nftables: Nftables::open(),
            table: Table { port: options.port, ..Table::default() },
            subnets: Vec::new(),
            to_adopt: Some(known),
        };
        Self { options, state: Mutex::new(state) }
    }

    /// From now on the tunnel takes packets from `vm` alone, or from nobody.
    pub async fn admit(
        &self,
        node: &Netlink,
        netns: &Netns,
        id: Id,
        vm: Option<Ipv4Addr>,
    ) -> Result<(), Error> {
        let tunnel = self.tunnel(node, netns.clone(), vm).await?;
        let (mut state, mut changes) = (self.state.lock(), Transaction::new(TABLE));
        state.remove(netns, Some(id), &mut changes);
        state.table.insert(id, tunnel, &mut changes);
        state.commit(changes)
    }

    /// For when the namespace's link is gone. Rules that stay name a VNI that nothing has.
    pub fn forget(&self, netns: &Netns) {
        let (mut state, mut changes) = (self.state.lock(), Transaction::new(TABLE));
        if state.remove(netns, None, &mut changes)
            && let Err(error) = state.commit(changes)
        {
            warn!("{error}");
        }
    }

    /// Whether [`Self::keep`] has nothing to do.
    pub fn is_intact(&self, subnets: &[Ipv4Net]) -> bool {
        let State { nftables, table, subnets: known, to_adopt } = &*self.state.lock();
        to_adopt.is_none() && known == subnets && nftables.as_ref().is_ok_and(|it| table.is_in(it))
    }

    /// Writes every rule. The first success replaces the table with one for the tunnels that the
    /// kernel has, whichever release made them. `subnets` are those of pod VMs.
    pub async fn keep(&self, node: &Netlink, subnets: Vec<Ipv4Net>) -> Result<(), Error> {
        let to_adopt = self.state.lock().to_adopt.clone();
        let mut adopted = Vec::new();
        if let Some(known) = to_adopt {
            for Found { netns, link } in survey::at_start(known).await? {
                let id = Id { port: link.port, vni: link.vni };
                adopted.push((id, self.tunnel(node, netns, link.remote).await?));
            }
        }
        // The node's own subnet has other machines, and with some CNIs pods, that may use the port.
        let own = inspect::underlay(&self.options, node).await?.address.addr();
        let foreign = subnets.iter().copied().filter(|subnet| !subnet.contains(&own)).collect();

        let (mut state, mut changes) = (self.state.lock(), Transaction::new(TABLE));
        if state.to_adopt.is_some() {
            changes.empty_table();
        } else if state.subnets == subnets {
            warn!("something has removed rules from the nftables table {TABLE}; restoring them");
        }
        // Of two paths to one namespace, the journal's comes last.
        for (id, tunnel) in adopted.into_iter().rev() {
            state.table.tunnels.entry(id).or_insert(tunnel);
        }
        state.table.subnets = foreign;
        state.table.write_all(&mut changes);
        state.commit(changes)?;
        (state.subnets, state.to_adopt) = (subnets, None);
        self.exempt_from_conntrack(&state);
        Ok(())
    }

    /// Fails if the kernel would not take a tunnel's rules. For a namespace that is thrown away.
    pub fn try_out(netns: Netns, id: Id) -> Result<(), Error> {
        let links = BTreeSet::from(["lo".to_owned()]);
        let tunnel = Tunnel { netns, vm: Some(Ipv4Addr::LOCALHOST), links };
        let mut changes = Transaction::new(TABLE);
        Table::default().insert(id, tunnel, &mut changes);
        Nftables::open().and_then(|nftables| nftables.commit(changes)).map_err(Error::Unguarded)
    }

    /// Whatever flushes one of our tables takes the other too.
    fn exempt_from_conntrack(&self, state: &State) {
        let mut ranges = conntrack::Ranges::from([(self.options.port, self.options.min_vni)]);
        for Id { port, vni } in state.table.tunnels.keys().copied() {
            let lowest = ranges.entry(port).or_insert(vni);
            *lowest = vni.min(*lowest);
        }
        if let Ok(nftables) = &state.nftables
            && let Err(error) = conntrack::exempt(nftables, &ranges)
        {
            warn!(
                "cannot exempt tunnel traffic from connection tracking: {error}. Pods will work, \
                 but busy ones use up conntrack entries; the exemption needs nft_ct"
            );
        }
    }

    /// A pod can forge the VM's address, but not the link. The one that leads to the VM counts too,
    /// since `--host-interface` may have changed since the pod started.
    async fn tunnel(
        &self,
        node: &Netlink,
        netns: Netns,
        vm: Option<Ipv4Addr>,
    ) -> Result<Tunnel, Error> {
        let mut links = BTreeSet::from([inspect::underlay(&self.options, node).await?.link]);
        if let Some(vm) = vm {
            links.extend(node.link_towards(vm).await?.map(|link| link.name));
        }
        Ok(Tunnel { netns, vm, links })
    }
}

impl State {
    /// Whether the namespace had a tunnel other than `spared`.
    fn remove(&mut self, netns: &Netns, spared: Option<Id>, changes: &mut Transaction) -> bool {
        let mut tunnels = self.table.tunnels.iter();
        let found = tunnels.find(|(id, it)| it.netns.is_same(netns) && Some(**id) != spared);
        found.map(|(id, _)| *id).inspect(|id| self.table.remove(*id, changes)).is_some()
    }

    fn commit(&self, changes: Transaction) -> Result<(), Error> {
        match &self.nftables {
            Ok(nftables) => nftables.commit(changes),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
        .map_err(Error::Unguarded)
    }
}
