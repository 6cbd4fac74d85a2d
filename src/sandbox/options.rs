//! What the operator decides about a sandbox's life.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    pub node_name: String,
    /// `CLUSTER_NAME`. Unset, the UID of `kube-system` stands in for it.
    pub cluster_name: Option<String>,
    /// Holds the journal and the agent sockets.
    pub pods_dir: PathBuf,
    pub direct_volumes_dir: PathBuf,
    /// Where a separate relay listens. Unset, the relay runs in this process.
    pub relay_socket: Option<PathBuf>,
    pub forwarder_port: u16,
    /// How long a guest has to answer.
    pub proxy_timeout: Duration,
    pub keep_failed_vms: Duration,
    pub sweep_interval: Duration,
    pub sweep_grace: Duration,
    /// `PEERPODS_LIMIT_PER_NODE`, unless it is negative.
    pub pod_limit: Option<u32>,
}
