//! Translates between the relay's types and the messages of `proto/relay.proto`.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use serde::Serialize;
use tonic::Status;

use super::attachment::{Attachment, End, SetupState};
use crate::pod::{ClientIdentity, ClientTls, PodName, ServerTrust};
use crate::proto::relay::tls::Trust;
use crate::proto::relay::{self as v1, watch_response};

pub fn invalid(error: impl Display) -> Status {
    Status::invalid_argument(error.to_string())
}

impl From<Attachment> for v1::AttachRequest {
    fn from(attachment: Attachment) -> Self {
        Self {
            id: attachment.id.to_string(),
            pod_namespace: attachment.pod.namespace,
            pod_name: attachment.pod.name,
            agent_socket: attachment.agent_socket.into_os_string().into_vec(),
            forwarder: attachment.forwarder.to_string(),
            alternative: attachment.alternative.map(|address| address.to_string()),
            tls: attachment.tls.map(Into::into),
            dial_timeout_ms: attachment.dial_timeout.as_millis().try_into().unwrap_or(u64::MAX),
            setup: Some(v1::Setup { json: to_json(&attachment.setup) }),
        }
    }
}

impl TryFrom<v1::AttachRequest> for Attachment {
    type Error = Status;

    fn try_from(request: v1::AttachRequest) -> Result<Self, Status> {
        Ok(Self {
            id: request.id.parse().map_err(invalid)?,
            pod: PodName { namespace: request.pod_namespace, name: request.pod_name },
            agent_socket: OsString::from_vec(request.agent_socket).into(),
            forwarder: request.forwarder.parse().map_err(invalid)?,
            alternative: request.alternative.map(|it| it.parse()).transpose().map_err(invalid)?,
            tls: request.tls.map(TryInto::try_into).transpose()?,
            dial_timeout: Duration::from_millis(request.dial_timeout_ms),
            // The parser's own message could quote a script.
            setup: serde_json::from_slice(&request.setup.unwrap_or_default().json)
                .map_err(|_| invalid("the set-up is of another release"))?,
        })
    }
}

/// Plain data with no map, which cannot fail to serialise.
fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

impl From<Option<SetupState>> for v1::WatchSetupResponse {
    fn from(state: Option<SetupState>) -> Self {
        Self { json: to_json(&state) }
    }
}

impl From<v1::WatchSetupResponse> for Option<SetupState> {
    fn from(response: v1::WatchSetupResponse) -> Self {
        serde_json::from_slice(&response.json).ok()?
    }
}

impl From<ClientTls> for v1::Tls {
    fn from(tls: ClientTls) -> Self {
        Self {
            server_name: tls.server_name,
            trust: Some(match tls.trust {
                ServerTrust::ThisVm(ca) => Trust::CaOfThisVm(ca),
                ServerTrust::Shared(ca) => Trust::SharedCa(ca),
                ServerTrust::Anyone => Trust::Anyone(true),
            }),
            identity: Some(v1::Identity {
                certificate: tls.identity.certificate,
                key: tls.identity.key.expose().to_owned(),
            }),
            tls13_only: tls.tls13_only,
            cipher_suites: tls.cipher_suites,
        }
    }
}

impl TryFrom<v1::Tls> for ClientTls {
    type Error = Status;

    fn try_from(tls: v1::Tls) -> Result<Self, Status> {
        let v1::Identity { certificate, key } =
            tls.identity.ok_or_else(|| invalid("TLS needs a client certificate"))?;
        Ok(Self {
            server_name: tls.server_name,
            trust: match tls.trust {
                Some(Trust::CaOfThisVm(ca)) => ServerTrust::ThisVm(ca),
                Some(Trust::SharedCa(ca)) => ServerTrust::Shared(ca),
                Some(Trust::Anyone(true)) => ServerTrust::Anyone,
                Some(Trust::Anyone(false)) | None => {
                    return Err(invalid("TLS needs a way to trust the server"));
                }
            },
            identity: ClientIdentity { certificate, key: key.into() },
            tls13_only: tls.tls13_only,
            cipher_suites: tls.cipher_suites,
        })
    }
}

impl From<End> for v1::WatchResponse {
    fn from(end: End) -> Self {
        let (end, reason) = match end {
            End::ShimLeft => (watch_response::End::ShimLeft, String::new()),
            End::GuestLost(why) => (watch_response::End::GuestLost, why),
            End::Unknown => (watch_response::End::UnknownSandbox, String::new()),
        };
        Self { end: end.into(), reason }
    }
}

impl From<v1::WatchResponse> for End {
    fn from(response: v1::WatchResponse) -> Self {
        match response.end() {
            watch_response::End::ShimLeft => Self::ShimLeft,
            watch_response::End::UnknownSandbox => Self::Unknown,
            // An end that only a newer relay knows is still an end, and comes with its reason.
            watch_response::End::GuestLost | watch_response::End::Unspecified => {
                Self::GuestLost(response.reason)
            }
        }
    }
}
