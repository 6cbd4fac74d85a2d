//! Everything the daemon asks of Kubernetes.

/// Who this daemon is in the cluster.
#[derive(Clone, Debug)]
pub struct Options {
    /// `NODE_NAME`.
    pub node_name: String,
    /// `POD_UID`: tells this daemon from the one it overlaps with during a rollout.
    pub pod_uid: Option<String>,
    /// `POD_NAMESPACE`: where the Lease lives. Without it, the credentials' own namespace.
    pub namespace: Option<String>,
    /// `PEERPODS_LIMIT_PER_NODE`. `None` (a negative setting) leaves the node's capacity alone.
    pub limit: Option<u32>,
}

/// Whether the process has been given a cluster: it runs in a pod, or `KUBECONFIG` is set.
///
/// `~/.kube/config` alone does not count, so that a daemon tried on a laptop never patches the
/// nodes of whichever cluster its owner last used.
pub fn is_configured() -> bool {
    ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"]
        .iter()
        .any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
}
