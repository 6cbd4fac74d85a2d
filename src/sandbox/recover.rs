//! Start-up: what the journal holds of an earlier daemon's work.

use std::path::PathBuf;
use std::time::Duration;

use super::record::Record;
use crate::journal::{self, Journal};
use crate::pod::SandboxId;
use crate::vms::Entry;

/// Each service's part of the records.
pub struct Recovered {
    pub sandboxes: Records,
    pub vms: Vec<(SandboxId, Vec<Entry>)>,
    /// Those that may hold a tunnel.
    pub namespaces: Vec<PathBuf>,
}

pub struct Records(pub(super) Vec<Record>);

impl Recovered {
    pub fn read(journal: &Journal, longest_keep: Duration) -> Result<Self, journal::Error> {
        let loaded = journal.load(|stored| {
            let record = Record::read(stored)?;
            let vms = (record.owner.sandbox.clone(), Entry::restore(stored, longest_keep)?);
            Ok((record, vms))
        })?;
        let (records, vms): (Vec<_>, _) = loaded.into_iter().unzip();
        let tunnels = records.iter().filter_map(|record| record.tunnel.as_ref());
        let namespaces = tunnels.map(|tunnel| tunnel.netns.path.clone()).collect();
        Ok(Self { sandboxes: Records(records), vms, namespaces })
    }
}
