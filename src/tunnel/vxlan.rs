//! Builds and removes the node's end of one tunnel.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use rtnetlink::{LinkMessageBuilder, LinkUnspec, LinkVxlan};

use super::error::Error;
use super::netlink::{Link, Netlink, errno, refused, tolerate};
use super::{Options, redirect};

/// The link's name in the pod. Older kernels also want it free on the node, so it is not `vxlan1`.
pub const LINK: &str = "peerpod0";

/// The two namespaces that a tunnel's link belongs to.
pub struct Ends<'a> {
    pub node: &'a Netlink,
    pub pod: &'a Netlink,
    /// The pod's namespace.
    pub file: &'a File,
}

impl Ends<'_> {
    /// The kernel refuses a VNI that any link on this port has, whichever process made that link
    /// and wherever it is now, so creating the link is the allocation.
    pub async fn create(
        &self,
        options: &Options,
        vnis: impl Iterator<Item = u32>,
    ) -> Result<u32, Error> {
        self.remove_link().await?;
        for vni in vnis {
            // Asking the node puts the UDP socket there. The link is born in the pod, so a crash
            // can leave nothing on the node.
            let link = LinkVxlan::new(LINK, vni)
                .port(options.port)
                .learning(false)
                .setns_by_fd(self.file.as_raw_fd());
            match self.node.0.link().add(link.build()).execute().await {
                Err(error) if errno(&error) == Some(Errno::EEXIST) => {}
                Err(error) => return Err(refused("create a VXLAN link")(error)),
                Ok(()) => return Ok(vni),
            }
        }
        Err(Error::NoFreeVni(options.min_vni))
    }

    /// The link takes its UDP port when it comes up, so a clash shows before a VM is bought.
    pub async fn open_port(&self, port: u16) -> Result<(), Error> {
        match self.pod.0.link().set(LinkUnspec::new_with_name(LINK).up().build()).execute().await {
            Err(error) if errno(&error) == Some(Errno::EADDRINUSE) => Err(Error::PortTaken(port)),
            opened => opened.map_err(refused("bring up the VXLAN link")),
        }
    }

    pub async fn link(&self) -> Result<Link, Error> {
        self.pod.link_named(LINK).await?.ok_or_else(|| missing("find the pod's VXLAN link"))
    }

    pub async fn connect(&self, interface: &str, remote: Ipv4Addr) -> Result<(), Error> {
        let connected = self.try_connect(interface, remote).await;
        if connected.is_err() {
            // The first failure is the one to report, and the caller's `release` tries again.
            let _ = self.release(interface).await;
        }
        connected
    }

    /// Carries on past a failure, so that as little as possible is left.
    pub async fn release(&self, interface: &str) -> Result<(), Error> {
        let restore = async {
            let Some(link) = self.pod.link_named(interface).await? else { return Ok(()) };
            redirect::remove(self.pod, &link, self.pod.link_named(LINK).await?.as_ref()).await
        };
        restore.await.and(self.remove_link().await)
    }

    async fn try_connect(&self, interface: &str, remote: Ipv4Addr) -> Result<(), Error> {
        let interface = self.pod.link_named(interface).await?;
        let interface = interface.ok_or_else(|| missing("find the pod's interface"))?;
        let tunnel = self.link().await?;

        let aimed = LinkMessageBuilder::<LinkVxlan>::new(LINK).remote(remote);
        (self.pod.0.link().change(aimed.build()).execute().await)
            .map_err(refused("point the VXLAN link at the VM"))?;
        // Peers may send frames as large as the pod's MTU, whatever the VM's is. With a smaller
        // MTU here those would be dropped; this way the underlay fragments them.
        let wide = LinkUnspec::new_with_index(tunnel.index).mtu(interface.mtu);
        (self.pod.0.link().set(wide.build()).execute().await)
            .map_err(refused("set the VXLAN link's MTU"))?;
        redirect::add(self.pod, &tunnel, &interface).await?;
        redirect::add(self.pod, &interface, &tunnel).await
    }

    async fn remove_link(&self) -> Result<(), Error> {
        let Some(link) = self.pod.link_named(LINK).await? else {
            return Ok(());
        };
        let removed = self.pod.0.link().del(link.index).execute().await;
        tolerate(removed, &[Errno::ENODEV]).map_err(refused("remove the VXLAN link"))
    }
}

fn missing(action: &'static str) -> Error {
    Error::during(action)(Errno::ENODEV)
}
