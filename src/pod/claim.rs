//! How a running guest is made over for a pod.

use crate::secret::Secret;

/// What the relay does around a warm VM's first CreateContainer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Copied into the guest first, by path.
    pub files: Vec<(String, Secret)>,
    /// The command line of a prestart hook, which begins with an absolute path.
    pub hook: Vec<String>,
    /// The hook's environment, as `NAME=value`.
    pub environment: Vec<String>,
    /// A file that can be made only once the hook has taken its last step.
    pub proof: String,
}
