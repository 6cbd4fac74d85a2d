//! What went wrong with a call to Azure, in terms that a caller can act on.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;

use crate::printable::{one_line, shorten};
use crate::secret::Secret;

/// How much of a refusal is shown. A policy's, which is the longest, has about 2,000 bytes.
const MAX_SHOWN: usize = 4000;
/// No resource id or link is this long. A word that is can only quote the request, keys and all.
const MAX_WORD: usize = 1000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot log in to Azure with {login}: {cause}; {fix}")]
    Login { login: String, cause: String, fix: &'static str, fault: LoginFault },

    #[error(
        "{call}: no answer from Azure: {cause}; check the node's route to Azure, HTTPS_PROXY and \
         SSL_CERT_FILE"
    )]
    Unanswered { call: String, cause: String, sent: bool },

    #[error("{call}: cannot build the request: {cause}; this is a bug in peerpod-azure")]
    Unbuilt { call: String, cause: String },

    #[error(transparent)]
    Refused(Box<Refusal>),

    #[error("{call}: cannot make sense of Azure's answer: {cause}")]
    Unreadable { call: String, cause: String },

    #[error(
        "{call}: the answer points to {origin}, which is not the ARM endpoint, so it is not followed"
    )]
    ForeignOrigin { call: String, origin: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginFault {
    Refused,
    Unreachable,
    /// It was answered with 408, 429 or 5xx.
    Outage,
}

/// Azure's "no", to a request or at the end of its operation.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Refusal {
    pub call: String,
    /// Absent when the request was accepted and its operation failed.
    pub status: Option<StatusCode>,
    pub fault: Fault,
    pub request_id: Option<String>,
    pub retry_after: Option<Duration>,
}

/// Azure's error body.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fault {
    pub code: String,
    pub message: String,
    pub target: Option<String>,
    pub details: Option<Vec<Fault>>,
    pub(super) additional_info: serde_json::Value,
    /// Whether the body had ARM's own form. A proxy's page has not.
    #[serde(skip)]
    pub is_from_arm: bool,
}

impl Error {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub fn status(&self) -> Option<StatusCode> {
        self.refusal()?.status
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.refusal()?.retry_after
    }

    /// Whether Azure gave `code`, at the top or among the details.
    pub fn has_code(&self, code: &str) -> bool {
        self.refusal().is_some_and(|refusal| refusal.fault.find(code).is_some())
    }

    /// A 404 that is ARM's own.
    pub fn is_not_found(&self) -> bool {
        self.status() == Some(StatusCode::NOT_FOUND)
            && self.refusal().is_some_and(|refusal| refusal.fault.is_from_arm)
    }

    /// A subscription that the login cannot see may hold the resource all the same.
    pub(super) fn proves_absence(&self) -> bool {
        self.is_not_found() && !self.has_code("SubscriptionNotFound")
    }

    pub fn is_forbidden(&self) -> bool {
        self.status() == Some(StatusCode::FORBIDDEN)
    }

    /// Whether a lock on the resource group or the subscription, rather than on one resource, is
    /// in the way. Only the message says which scopes are locked.
    pub fn is_group_locked(&self) -> bool {
        let lock = self.refusal().and_then(|refusal| refusal.fault.find("ScopeLocked"));
        lock.is_some_and(|lock| {
            let scopes = lock.message.split_once("locked:").map_or("", |(_, scopes)| scopes);
            scopes.split(',').any(|scope| !scope.to_ascii_lowercase().contains("/providers/"))
        })
    }

    /// Whether the same call may well succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Login { fault, .. } => *fault != LoginFault::Refused,
            Self::Unanswered { .. } => true,
            Self::Refused(_) => match self.status().map(u16::from) {
                Some(408 | 429 | 500..) => true,
                Some(404) => !self.is_not_found(),
                _ => self.has_code("AnotherOperationInProgress"),
            },
            Self::Unbuilt { .. } | Self::Unreadable { .. } | Self::ForeignOrigin { .. } => false,
        }
    }

    /// Whether Azure may have acted on the request all the same, or may yet.
    pub fn leaves_doubt(&self) -> bool {
        match self {
            Self::Login { .. } | Self::Unbuilt { .. } | Self::ForeignOrigin { .. } => false,
            Self::Unanswered { sent, .. } => *sent,
            Self::Refused(_) => matches!(self.status().map(u16::from), Some(408 | 500..)),
            Self::Unreadable { .. } => true,
        }
    }
}

#[cfg(test)]
impl Error {
    pub fn example(status: u16, code: &str, message: &str) -> Self {
        let fault = Fault { code: code.into(), message: message.into(), ..Fault::default() };
        let status = status.try_into().ok();
        Refusal { call: "call".into(), status, fault, request_id: None, retry_after: None }.into()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl Fault {
    /// Reads an error body. Compute leaves out the outer `error` member when it throttles, and a
    /// proxy may answer with anything at all.
    pub(super) fn parse(status: StatusCode, body: &[u8]) -> Self {
        serde_json::from_slice::<serde_json::Value>(body)
            .and_then(|json| match json.get("error") {
                Some(error) => Ok(Self { is_from_arm: true, ..Self::deserialize(error)? }),
                None => Self::deserialize(&json),
            })
            .ok()
            .filter(|fault| !fault.code.is_empty())
            .unwrap_or_else(|| Self {
                code: status.canonical_reason().unwrap_or("Unknown").replace(' ', ""),
                message: "the answer gave no reason".to_owned(),
                ..Self::default()
            })
    }

    pub(super) fn redact(&mut self, secret: &Secret) {
        self.message = secret.redact(&self.message);
        for detail in self.details.iter_mut().flatten() {
            detail.redact(secret);
        }
    }

    /// What Azure says of each policy that refused the request.
    pub(super) fn violations(&self) -> impl Iterator<Item = &serde_json::Value> {
        let entries = self.additional_info.as_array().into_iter().flatten();
        entries.filter(|entry| entry["type"] == "PolicyViolation").map(|entry| &entry["info"])
    }

    /// The policy assignments that refused the request. The message need not name them.
    fn policies(&self) -> impl Iterator<Item = String> {
        self.violations().filter_map(|info| {
            let text = |key| info[key].as_str().filter(|text| !text.is_empty());
            let id = text("policyAssignmentId").or(text("policyAssignmentName"))?;
            let name = text("policyAssignmentDisplayName").or(text("policyDefinitionDisplayName"));
            Some(name.map_or(id.to_owned(), |name| format!("\"{name}\", {id}")))
        })
    }

    /// This fault and its details, outermost first.
    pub(super) fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.details.iter().flatten().flat_map(Self::all)).collect()
    }

    pub(super) fn find(&self, code: &str) -> Option<&Self> {
        self.all().into_iter().find(|fault| fault.code.eq_ignore_ascii_case(code))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |fault: &Fault| {
            // Ahead of the message, which may be long enough to be cut.
            let policies: String = fault.policies().map(|it| format!(" (policy {it})")).collect();
            format!(" {}{policies}: {}", fault.code, fault.message)
        };
        let text: String = self.fault.all().into_iter().map(describe).collect();
        let text = one_line(&text);
        let words: Vec<_> =
            text.split(' ').map(|word| if word.len() > MAX_WORD { "…" } else { word }).collect();
        write!(f, "{}: {}", self.call, shorten(&words.join(" "), MAX_SHOWN))?;
        match self.status {
            Some(status) => write!(f, " (HTTP {}", status.as_u16())?,
            None => write!(f, " (after Azure had accepted the request")?,
        }
        if let Some(id) = &self.request_id {
            write!(f, ", request id {}", shorten(id, 100))?;
        }
        f.write_str(")")
    }
}

/// Gives up on an `answer` that the client would wait for through any amount of throttling.
pub(super) async fn within<T>(
    limit: Duration,
    call: &str,
    answer: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, answer).await.unwrap_or_else(|_| {
        let cause = format!("it was throttled or silent for {limit:?}");
        Err(Error::Unanswered { call: call.to_owned(), cause, sent: true })
    })
}

/// The innermost cause, which is the one that says what happened.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last();
    one_line(&innermost.unwrap_or(error).to_string())
}
