//! One relay, in a node's report.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct RelayReport {
    /// The file name of its socket.
    pub name: String,
    /// `None` if it does not say.
    pub version: Option<String>,
    /// Whether it is the one that gets new pods.
    pub current: bool,
    /// `None` if it does not answer.
    pub pods: Option<usize>,
    /// The first few pods of a relay that is not current, as `namespace/name`.
    pub pod_names: Vec<String>,
}
