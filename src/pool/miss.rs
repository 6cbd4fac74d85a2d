//! Why a pod starts cold although its profile has a pool.

/// The text completes "a cold start, because …".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Miss {
    #[error("the pod has its own initdata, for which WARM_VMS_MAX leaves no room")]
    Initdata,
    #[error("the pod has an agent policy of its own")]
    Policy,
    #[error("the pod is a static one")]
    Static,
    #[error("the pod has disks")]
    Volumes,
    #[error("the pod names another image, for which WARM_VMS_MAX leaves no room")]
    Image,
    #[error("the pod needs another size, for which WARM_VMS_MAX leaves no room")]
    Size,
    #[error(
        "the pod has pull secrets, which a VM that has pulled WARM_IMAGES cannot take, and WARM_VMS_MAX leaves no room for others"
    )]
    Logins,
    #[error("the pod's network can only be set up at boot")]
    Network,
    #[error("the pod's last sandbox could not claim a VM of the pool")]
    FailedClaim,
    #[error("no VM of the pool was ready")]
    Empty,
    #[error("the VMs that it took from the pool did not answer")]
    Dead,
    #[error("the pool had emptied after WARM_IDLE")]
    Idle,
    #[error("the node is cordoned, and keeps no pool")]
    Cordoned,
    #[error("the node or the profile is unhealthy, and does not fill its pool")]
    Unhealthy,
    #[error("the pool is switched off for a while, after repeated refusals. The last was: {0}")]
    SwitchedOff(String),
}

impl Miss {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Initdata => "initdata",
            Self::Policy => "policy",
            Self::Static => "static",
            Self::Volumes => "volumes",
            Self::Image => "image",
            Self::Size => "size",
            Self::Logins => "logins",
            Self::Network => "network",
            Self::FailedClaim => "failed_claim",
            Self::Empty => "empty",
            Self::Dead => "dead",
            Self::Idle => "idle",
            Self::Cordoned => "cordoned",
            Self::Unhealthy => "unhealthy",
            Self::SwitchedOff(_) => "switched_off",
        }
    }
}
