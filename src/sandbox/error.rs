//! Why a call about a sandbox failed. The text ends up in the pod's events.

use crate::admission::Finding;
use crate::azure::{self, NoFit, Shortage};
use crate::pod::Code;
use crate::{cluster, guest, journal, tunnel, vms};

/// What a caller is told, beside the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Invalid,
    NotFound,
    AlreadyExists,
    Blocked,
    Exhausted,
    Unavailable,
    TimedOut,
    Cancelled,
    Internal,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// By admission. There is at least one finding.
    #[error("{}", Vec::from_iter(.0.iter().map(ToString::to_string)).join(". "))]
    Refused(Vec<Finding>),
    #[error("{text}")]
    Azure { cause: azure::Error, text: String },
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    AlreadyExists(String),
    /// Something on the node or in Azure has to be put right first.
    #[error("{0}")]
    Blocked(String),
    /// Out of quota or capacity.
    #[error("{0}")]
    Exhausted(String),
    /// It may work later as it is.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    TimedOut(String),
    /// The sandbox was stopped, or its caller left.
    #[error("{0}")]
    Cancelled(String),
    #[error("{0}")]
    Internal(String),
}

impl Status {
    pub(super) fn of(code: Code) -> Self {
        match code {
            Code::PodUnreadable => Self::Unavailable,
            Code::NamespaceNotAllowed | Code::DirectVolume => Self::Blocked,
            _ => Self::Invalid,
        }
    }

    /// The code of a failure that has none of admission's or Azure's.
    pub(super) fn code(self) -> &'static str {
        match self {
            Self::Invalid | Self::NotFound | Self::AlreadyExists => "InvalidRequest",
            Self::Blocked => "Blocked",
            Self::Exhausted => "Exhausted",
            Self::Unavailable => "Unavailable",
            Self::TimedOut => "TimedOut",
            Self::Cancelled => "Cancelled",
            Self::Internal => "Internal",
        }
    }
}

impl Error {
    pub fn status(&self) -> Status {
        match self {
            Self::Refused(findings) => {
                findings.first().map_or(Status::Invalid, |it| Status::of(it.code))
            }
            Self::Azure { cause, .. } => match cause.verdict().shortage {
                Some(Shortage::Mismatch | Shortage::Denied) => Status::Blocked,
                Some(_) => Status::Exhausted,
                None if cause.is_transient() => Status::Unavailable,
                None => Status::Blocked,
            },
            Self::Invalid(_) => Status::Invalid,
            Self::NotFound(_) => Status::NotFound,
            Self::AlreadyExists(_) => Status::AlreadyExists,
            Self::Blocked(_) => Status::Blocked,
            Self::Exhausted(_) => Status::Exhausted,
            Self::Unavailable(_) => Status::Unavailable,
            Self::TimedOut(_) => Status::TimedOut,
            Self::Cancelled(_) => Status::Cancelled,
            Self::Internal(_) => Status::Internal,
        }
    }

    /// The cause under which `status` groups a failed start: Azure's own code, if it gave one.
    pub(super) fn code(&self) -> &str {
        let refusal = match self {
            Self::Azure { cause, .. } => cause.refusal(),
            _ => None,
        };
        let code = refusal.map(|it| it.fault.code.as_str()).filter(|code| !code.is_empty());
        code.unwrap_or(self.status().code())
    }

    /// The same kind of error, reworded. Findings keep their words.
    pub fn map(mut self, reword: impl FnOnce(String) -> String) -> Self {
        match &mut self {
            Self::Refused(_) => {}
            Self::Azure { text, .. }
            | Self::Invalid(text)
            | Self::NotFound(text)
            | Self::AlreadyExists(text)
            | Self::Blocked(text)
            | Self::Exhausted(text)
            | Self::Unavailable(text)
            | Self::TimedOut(text)
            | Self::Cancelled(text)
            | Self::Internal(text) => *text = reword(std::mem::take(text)),
        }
        self
    }
}

impl From<tunnel::Error> for Error {
    fn from(error: tunnel::Error) -> Self {
        let text = error.to_string();
        match error {
            tunnel::Error::PortTaken(_) => Self::Blocked(text),
            _ if error.is_bad_input() => Self::Invalid(text),
            _ => Self::Internal(text),
        }
    }
}

impl From<guest::Error> for Error {
    fn from(error: guest::Error) -> Self {
        match error {
            guest::Error::TooLarge(_) => Self::Invalid(error.to_string()),
            guest::Error::Certificates(_) => Self::Internal(error.to_string()),
        }
    }
}

impl From<cluster::Error> for Error {
    fn from(error: cluster::Error) -> Self {
        Self::Unavailable(format!(
            "cannot read what the pod needs, and kubelet will try again: {error}"
        ))
    }
}

impl From<NoFit> for Error {
    fn from(error: NoFit) -> Self {
        match error {
            NoFit::Unknown(_) => Self::Unavailable(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

impl From<vms::Error> for Error {
    fn from(error: vms::Error) -> Self {
        let text = error.to_string();
        match error {
            vms::Error::Azure(error) => error.into(),
            vms::Error::NoFit(error) => error.into(),
            vms::Error::Exhausted(_) => Self::Exhausted(text),
            vms::Error::NameTaken(_) => Self::AlreadyExists(text),
            vms::Error::Disk(_) => Self::Blocked(text),
            vms::Error::Name(_) | vms::Error::Journal(_) => Self::Internal(text),
        }
    }
}

impl From<journal::Error> for Error {
    fn from(error: journal::Error) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<azure::Error> for Error {
    fn from(cause: azure::Error) -> Self {
        let text = match cause.verdict().advice {
            Some(advice) => format!("{cause}; {advice}"),
            None => cause.to_string(),
        };
        Self::Azure { cause, text }
    }
}
