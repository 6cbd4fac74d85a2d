//! What can go wrong with a request to the API server.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot load the Kubernetes configuration: {0}; check KUBECONFIG, or that the pod mounts \
         its service account's token"
    )]
    Config(String),
    #[error("{0:?} is not a valid Kubernetes name")]
    InvalidName(String),
    #[error("Kubernetes answered {request} with {code}: {message}")]
    Refused { request: String, code: u16, reason: String, message: String },
    #[error("no usable answer from Kubernetes to {request}: {cause}")]
    NoAnswer { request: String, cause: String },
    #[error(
        "the pod {pod} is bound to the node {bound:?}, not to {ours:?}: it has been replaced, or \
         NODE_NAME is wrong"
    )]
    OtherNode { pod: String, bound: String, ours: String },
    #[error(
        "expected one ConfigMap peer-pods-cm in the cluster, and found {0}; check kubectl's context, \
         or set POD_NAMESPACE to the namespace of the install"
    )]
    NotOneInstall(usize),
}

impl Error {
    pub(super) fn config(error: impl std::error::Error) -> Self {
        Self::Config(with_causes(&error))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    /// The API server's own word that the object does not exist. A proxy's 404 gives no reason.
    pub(super) fn proves_absence(&self) -> bool {
        matches!(self, Self::Refused { code: 404, reason, .. } if reason == "NotFound")
    }

    /// Whether the same request may well be answered later. A 401 passes when the token is renewed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused { code, .. } => matches!(code, 401 | 408 | 429 | 500..),
            Self::NoAnswer { .. } => true,
            _ => false,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { code: 403, .. })
    }

    pub(super) fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 409, .. })
    }
}

/// The error's text, followed by whatever its causes add to it.
pub(super) fn with_causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string).fold(
        error.to_string(),
        |text, cause| {
            if text.contains(&cause) { text } else { format!("{text}: {cause}") }
        },
    )
}
