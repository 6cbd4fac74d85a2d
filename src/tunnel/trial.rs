//! Whether the node could carry a tunnel, tried with a namespace that is thrown away.

use std::fs::File;

use nix::sched::{CloneFlags, unshare};

use super::error::Error;
use super::guard::{Guard, Id};
use super::netlink::{self, Netlink};
use super::netns::Netns;
use super::vxlan::Ends;
use super::{Options, inspect};

/// Far below any that a pod draws by default.
const VNIS: std::ops::Range<u32> = 0..64;

/// Only the kernel can say whether the port may be shared with whatever else has it.
pub async fn trial(options: &Options) -> Result<(), Error> {
    let options = options.clone();
    netlink::session(async move |node| {
        inspect::underlay(&options, node).await?;
        // A pod needs no namespace of our making, so this failure says nothing of pods.
        if unshare(CloneFlags::CLONE_NEWNET).is_err() {
            return Ok(());
        }
        let file = File::open("/proc/thread-self/ns/net");
        let file = &file.map_err(Error::during("open a network namespace"))?;
        let ends = Ends { node, pod: &Netlink::open()?, file };
        let opened = async {
            let vni = ends.create(&options, VNIS).await?;
            ends.open_port(options.port).await?;
            let netns = Netns { path: Default::default(), inode: 0, cookie: None };
            Guard::try_out(netns, Id { port: options.port, vni })
        };
        let opened = opened.await;
        // The namespace's own end would free the port only later.
        opened.and(ends.release("lo").await)
    })
    .await
}
