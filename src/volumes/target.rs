//! The path at which kubelet asks a CSI driver to mount a volume.

/// `<kubelet>/pods/<pod_uid>/volumes/kubernetes.io~csi/<volume>/mount`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub path: String,
    pub pod_uid: String,
    /// The name of its PersistentVolume or, for an inline one, of the pod's volume.
    pub volume: String,
}

impl Target {
    /// `None` for a path of any other shape. Each part is safe as a file's name.
    pub fn parse(path: &str) -> Option<Self> {
        let (pod_dir, rest) = path.split_once("/volumes/kubernetes.io~csi/")?;
        let (_, pod_uid) = pod_dir.rsplit_once("/pods/")?;
        let (volume, last) = rest.split_once('/')?;
        let is_plain =
            |name: &str| !name.is_empty() && !name.starts_with('.') && !name.contains('/');
        [pod_uid, volume, last].into_iter().all(is_plain).then(|| Self {
            path: path.to_owned(),
            pod_uid: pod_uid.to_owned(),
            volume: volume.to_owned(),
        })
    }
}
