//! Mends the shim's updates of ConfigMaps, Secrets and tokens.
//!
//! The shim copies such a volume once for each container. As on the node, the files are in
//! `VOLUME/..VERSION/`, the link `..data` names the version, and each name at the top is a link
//! through that. An update copies a new version and moves `..data`. But it puts every file at the
//! version's top, and never removes the old version.

use std::collections::VecDeque;

use tonic::Status;

use super::container::Container;
use super::files::{self, Owner};
use crate::pod::NestedVolume;
use crate::proto::agent::CopyFileRequest;
use crate::relay::calls::Call;
use crate::relay::errands::Agent;
use crate::relay::rewrite;

const DATA: &str = "..data";
/// Beyond this many copies, the one that was updated longest ago keeps its old version.
const MAX_VERSIONS: usize = 256;

pub struct Updates {
    nested: Vec<NestedVolume>,
    copies: Vec<Copy>,
    /// Each copy's path, and the version that its `..data` names.
    versions: VecDeque<(String, String)>,
}

/// One container's copy of a nested volume.
struct Copy {
    container: String,
    path: String,
    /// Its place in `nested`.
    volume: usize,
}

/// What is to be done after a CopyFile has succeeded.
pub enum FollowUp {
    Link { path: String, target: String, owner: Owner },
    Erase { path: String, owner: Owner },
}

impl Updates {
    pub fn new(nested: Vec<NestedVolume>) -> Self {
        Self { nested, copies: Vec::new(), versions: VecDeque::new() }
    }

    /// The first copy has been made by now, and that one is right.
    pub fn note_created(&mut self, container: &Container) {
        for (volume, NestedVolume { targets, .. }) in self.nested.iter().enumerate() {
            let mounts = targets.iter().filter_map(|target| container.mount(target));
            self.copies.extend(mounts.map(|mount| Copy {
                container: container.id.clone(),
                path: mount.source.clone(),
                volume,
            }));
        }
    }

    pub fn note_removed(&mut self, container: &str) {
        self.copies.retain(|copy| copy.container != container);
    }

    /// The call to send in place of a CopyFile.
    pub fn mend(&mut self, call: Call) -> Result<(Call, Option<FollowUp>), Status> {
        let CopyFileRequest { path, uid, gid, data, .. } = call.decode()?;
        let owner = Owner { uid, gid };
        let (directory, name) = path.rsplit_once('/').unwrap_or_default();
        if name == DATA {
            let old = self.note_version(directory, &data);
            let erase =
                old.map(|old| FollowUp::Erase { path: format!("{directory}/{old}"), owner });
            return Ok((call, erase));
        }

        let (volume, version) = directory.rsplit_once('/').unwrap_or_default();
        let copy = self.copies.iter().find(|copy| copy.path == volume && is_version(version));
        let mut items = copy.into_iter().flat_map(|copy| &self.nested[copy.volume].items);
        let Some(item) = items.find(|item| item.base_name() == name) else {
            return Ok((call, None));
        };
        // The shim makes links for new files by their base names, and stops at a nested one.
        let link =
            item.path.split('/').next().filter(|_| item.is_optional).map(|top| FollowUp::Link {
                path: format!("{volume}/{top}"),
                target: format!("{DATA}/{top}"),
                owner,
            });
        let path = format!("{directory}/{}", item.path);
        let moved = CopyFileRequest { path, dir_mode: 0o755, ..Default::default() };
        Ok((call.rewritten(|body| rewrite::append(body, &moved))?, link))
    }

    /// Returns the version that this one replaces.
    fn note_version(&mut self, volume: &str, version: &[u8]) -> Option<String> {
        let version = str::from_utf8(version).ok().filter(|it| is_version(it))?;
        let known = self.versions.iter().position(|(its, _)| its == volume);
        let old = known.and_then(|place| self.versions.remove(place));
        self.versions.truncate(MAX_VERSIONS - 1);
        self.versions.push_front((volume.to_owned(), version.to_owned()));
        old.map(|(_, old)| old).filter(|old| old != version)
    }
}

impl FollowUp {
    pub async fn run(self, agent: &Agent) -> Result<(), Status> {
        match self {
            Self::Link { path, target, owner } => files::link(agent, &path, &target, owner).await,
            // The agent has no call that removes. Older ones refuse this too, and keep the version.
            Self::Erase { path, owner } => {
                let _ = files::replace_with_empty(agent, &path, owner).await;
                Ok(())
            }
        }
    }
}

/// Such as `..2025_01_31_12_00_00.123456789`.
fn is_version(name: &str) -> bool {
    let is_time = |time: &str| time.chars().all(|c| c.is_ascii_digit() || "_.".contains(c));
    name.strip_prefix("..2").is_some_and(|time| time.len() < 64 && is_time(time))
}
