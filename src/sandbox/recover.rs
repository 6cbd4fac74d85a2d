//! Start-up: what the journal holds of an earlier daemon's work.

use std::path::PathBuf;
use std::time::Duration;

use super::record::Record;
use crate::journal::{self, Journal};
use crate::pod::SandboxId;
use crate::vms::{Entry, LeftVm};

/// Each service's part of the records.
pub struct Recovered {
    pub sandboxes: Records,
    pub vms: Vec<(SandboxId, Vec<Entry>)>,
    /// Their records are the pool's, and no sandbox's.
    pub warm: Vec<LeftVm>,
    /// Those that may hold a tunnel.
    pub namespaces: Vec<PathBuf>,
}

pub struct Records(pub(super) Vec<Record>);

impl Recovered {
    pub fn read(journal: &Journal, longest_keep: Duration) -> Result<Self, journal::Error> {
        let loaded = journal.load(|stored| {
            let record = Record::read(stored)?;
            let mut entries = Entry::restore(stored, longest_keep)?;
            let left = LeftVm::find(journal, stored, &mut entries);
            Ok((record, entries, left))
        })?;
        let (mut records, mut vms, mut warm) = (Vec::new(), Vec::new(), Vec::new());
        for (record, entries, left) in loaded {
            vms.push((record.owner.sandbox.clone(), entries));
            match left {
                Some(left) => warm.push(left),
                None => records.push(record),
            }
        }
        let tunnels = records.iter().filter_map(|record| record.tunnel.as_ref());
        let namespaces = tunnels.map(|tunnel| tunnel.netns.path.clone()).collect();
        Ok(Self { sandboxes: Records(records), vms, warm, namespaces })
    }
}
