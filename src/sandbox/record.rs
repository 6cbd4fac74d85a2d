//! A sandbox's own part of its record, to and from the journal's format.

use std::path::PathBuf;

use crate::azure::Owner;
use crate::cluster::Pod;
use crate::journal::v1;
use crate::pod::{PodName, Volume};
use crate::tunnel::Netns;
use crate::vms;

/// The node's end of a pod's tunnel.
#[derive(Clone, Debug)]
pub(super) struct Tunnel {
    pub netns: Netns,
    pub interface: String,
}

/// What it takes to watch a sandbox and to stop it.
pub(super) struct Record {
    pub owner: Owner,
    /// From the guest's first answer until the sandbox is told to stop.
    pub is_running: bool,
    pub pod_object: Option<Pod>,
    pub tunnel: Option<Tunnel>,
    /// The `RELAY_SOCKET` of the relay that holds its connections. A later daemon may have another.
    pub relay_socket: Option<PathBuf>,
}

impl Record {
    pub fn read(stored: &v1::Record) -> Result<Self, String> {
        Ok(Self {
            owner: vms::read_owner(&stored.owner)?,
            is_running: stored.running,
            pod_object: stored.pod_object.clone().map(|pod| Pod {
                name: PodName { namespace: pod.name.namespace, name: pod.name.name },
                object_uid: pod.uid,
                static_uid: pod.static_uid,
                service_account: pod.service_account,
                pull_secrets: pod.pull_secrets,
                images: pod.images,
            }),
            tunnel: stored.tunnel.clone().map(|v1::Tunnel { netns, interface }| {
                let v1::Netns { path, inode, cookie } = netns;
                Tunnel { netns: Netns { path, inode, cookie }, interface }
            }),
            relay_socket: stored.relay_socket.clone(),
        })
    }

    pub fn write(&self, volumes: &[Volume]) -> v1::Record {
        let volumes = volumes.iter().cloned().map(|volume| {
            let (Volume { lun, target_path, disk_id, .. }, fs_type) = (volume, "ext4".to_owned());
            v1::Volume { lun, target_path, disk_id, fs_type, encrypt_type: None, key_id: None }
        });
        v1::Record {
            running: self.is_running,
            pod_object: self.pod_object.clone().map(|pod| v1::Pod {
                name: v1::PodName { namespace: pod.name.namespace, name: pod.name.name },
                uid: pod.object_uid,
                static_uid: pod.static_uid,
                service_account: pod.service_account,
                pull_secrets: pod.pull_secrets,
                images: pod.images,
            }),
            tunnel: self.tunnel.clone().map(|Tunnel { netns, interface }| {
                let Netns { path, inode, cookie } = netns;
                v1::Tunnel { netns: v1::Netns { path, inode, cookie }, interface }
            }),
            relay_socket: self.relay_socket.clone(),
            volumes: volumes.collect(),
            ..vms::empty_record(&self.owner)
        }
    }
}
