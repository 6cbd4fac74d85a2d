//! Finds the node's tunnels in the kernel, which knows of them whatever the journal has lost.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::netlink::{self, Netlink, Vxlan};
use super::vxlan::LINK;
use super::{Error, Netns};

/// Where container runtimes keep pods' namespaces.
const NETNS_DIR: &str = "/run/netns";

pub struct Found {
    pub netns: Netns,
    pub link: Vxlan,
}

/// The tunnels in the runtime's namespaces, and in those at `paths`.
pub async fn survey(paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<Found>, Error> {
    let entries = fs::read_dir(NETNS_DIR).map_err(Error::during("list /run/netns"))?;
    look_in(entries.flatten().map(|entry| entry.path()).chain(paths).collect()).await
}

/// [`survey`], on a node whose runtime may not have made a namespace yet.
pub async fn at_start(paths: Vec<PathBuf>) -> Result<Vec<Found>, Error> {
    match fs::exists(NETNS_DIR) {
        Ok(false) => look_in(paths.into_iter().collect()).await,
        _ => survey(paths).await,
    }
}

async fn look_in(paths: BTreeSet<PathBuf>) -> Result<Vec<Found>, Error> {
    let mut found = Vec::new();
    for path in paths {
        let look = netlink::session(async move |_| {
            let (netns, _) = Netns::enter_pod(&path)?;
            let link = Netlink::open()?.link_named(LINK).await?;
            Ok(link.and_then(|link| link.vxlan).map(|link| Found { netns, link }))
        });
        match look.await {
            // It went meanwhile, or is no pod's.
            Err(Error::Unusable { .. }) => {}
            tunnel => found.extend(tunnel?),
        }
    }
    Ok(found)
}
