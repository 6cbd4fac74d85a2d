//! What the set-up needs to know of a container, from its CreateContainer.

use std::path::Path;

use tonic::Status;

use crate::pod::MountTarget;
use crate::proto::agent::{CreateContainerRequest, Mount, Process};
use crate::relay::calls::Call;

/// containerd's, and CRI-O's.
const NAME_ANNOTATIONS: [&str; 2] =
    ["io.kubernetes.cri.container-name", "io.kubernetes.container.name"];

pub struct Container {
    pub id: String,
    /// As in the Pod. The pause container has none.
    pub name: Option<String>,
    mounts: Vec<Mount>,
    pub process: Process,
    /// The pod VM image has the pause container's already.
    pub pulls_an_image: bool,
}

impl Container {
    pub fn of(create: &Call) -> Result<Self, Status> {
        let CreateContainerRequest { container_id, storages, oci } = create.decode()?;
        let mut spec = oci.unwrap_or_default();
        let mut pulls = storages.iter().filter(|it| it.driver == "image_guest_pull");
        Ok(Self {
            id: container_id,
            name: NAME_ANNOTATIONS.into_iter().find_map(|key| spec.annotations.remove(key)),
            mounts: spec.mounts,
            process: spec.process.unwrap_or_default(),
            pulls_an_image: pulls.any(|it| it.source != "pause"),
        })
    }

    pub fn mounts(&self) -> &[Mount] {
        &self.mounts
    }

    pub fn owns(&self, target: &MountTarget) -> bool {
        self.name.as_ref() == Some(&target.container)
    }

    pub fn mount(&self, target: &MountTarget) -> Option<&Mount> {
        let mut mounts = self.mounts.iter().filter(|_| self.owns(target));
        mounts.rfind(|mount| is_same_path(&mount.destination, &target.destination))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.process.env.iter().rev().find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    }
}

/// Kubelet puts a `/` before a relative `mountPath`, and a runtime may tidy the rest.
fn is_same_path(one: &str, other: &str) -> bool {
    Path::new("/").join(one) == Path::new("/").join(other)
}
