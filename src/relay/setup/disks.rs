//! Gives any container that mounts one of the pod's disks that disk, and flushes it afterwards.
//!
//! An ephemeral container is in no plan, so its mounts are known only by where they come from. The
//! shim leaves a direct volume's path on the node as it is. Our own driver's directory it copies
//! into the VM, and the marker in that directory passes here on the way.

use std::collections::VecDeque;
use std::time::Duration;

use tonic::Status;

use super::container::Container;
use super::hook;
use crate::pod::{DISK_MARKER, DiskMount};
use crate::printable::shorten;
use crate::proto::agent::{Hook, Mount};
use crate::relay::calls::Call;
use crate::relay::{rewrite, wire};
use crate::shell::quote;

/// The numbers of CopyFile's path and data.
const COPIED: [u32; 2] = [1, 8];
/// A copy is forgotten when its container is created, so only failures leave any.
const MAX_COPIES: usize = 1024;
/// Within the 60 s that the shim waits for a container's removal.
const FLUSH_LIMIT: Duration = Duration::from_secs(50);
const FLUSH: &str = "sync -f \"$root\"";
/// In the directory of the step that mounts the disks.
const STARTED: &str = "/run/peerpod/disks/started";

pub struct Disks {
    all: Vec<DiskMount>,
    /// The shim's copies of our driver's directories, each with its place in `all`.
    copies: VecDeque<(String, Option<usize>)>,
}

impl Disks {
    pub fn new(all: Vec<DiskMount>) -> Self {
        Self { all, copies: VecDeque::new() }
    }

    pub fn note_copy(&mut self, copy_file: &Call) {
        let payload = rewrite::payload(copy_file.request.body());
        let Ok([path, data]) = payload.and_then(|it| wire::strings(it, COPIED)) else { return };
        let path = str::from_utf8(path).ok().and_then(|it| it.rsplit_once('/'));
        if let Some((directory, DISK_MARKER)) = path {
            let disk = self.all.iter().position(|disk| disk.node_path.as_bytes() == data);
            self.copies.truncate(MAX_COPIES - 1);
            self.copies.push_front((directory.to_owned(), disk));
        }
    }

    /// For every container but the first.
    pub fn edit(&mut self, container: &Container, create: Call) -> Result<Call, Status> {
        let mut roots = Vec::new();
        for Mount { source, destination, .. } in container.mounts() {
            let copy = self.copies.iter().position(|(directory, _)| directory == source);
            let disk = match copy.and_then(|place| self.copies.remove(place)) {
                Some((_, Some(place))) => self.all.get(place),
                Some((_, None)) => return Err(not_attached(destination)),
                None => self.all.iter().find(|disk| disk.node_path == *source),
            };
            roots.extend(disk.map(|disk| (source, &disk.root)));
        }
        // The VM may be deleted as soon as its last container is, and with it what is unwritten.
        let Some(flush) = self.hook("", FLUSH) else { return Ok(create) };
        let change = |mount: Mount| {
            let (_, root) = roots.iter().find(|(source, _)| **source == mount.source)?;
            Some(Mount { source: root.to_string(), r#type: "bind".to_owned(), ..mount })
        };
        create.rewritten(|body| {
            rewrite::add_start_and_stop_hook(&rewrite::mounts(body, change)?, flush)
        })
    }

    /// For the first container, whose end is the pod's. It leaves no journal to replay.
    pub fn closing_hook(&self) -> Option<Hook> {
        let skip_the_start = format!("[ -e {STARTED} ] || exec touch {STARTED};");
        self.hook(&skip_the_start, &format!("{FLUSH}; mount -o remount,ro \"$root\""))
    }

    fn hook(&self, first: &str, for_each_root: &str) -> Option<Hook> {
        let roots = Vec::from_iter(self.all.iter().map(|disk| quote(&disk.root))).join(" ");
        // The agent writes the container's state to the input.
        let script =
            format!("cat >/dev/null; {first} for root in {roots}; do {for_each_root}; done");
        (!self.all.is_empty()).then(|| hook::shell(&["-c", &script], FLUSH_LIMIT))
    }
}

fn not_attached(destination: &str) -> Status {
    Status::failed_precondition(format!(
        "cannot mount {}: its disk is not attached to the pod's VM; check that the daemon has \
         KUBELET_DIR, and create the pod again",
        shorten(destination, 200)
    ))
}
