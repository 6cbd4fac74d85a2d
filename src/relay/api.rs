//! Translates between the relay's types and the messages of `proto/relay.proto`.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use tonic::Status;

use super::attachment::{Attachment, ClaimState, End};
use crate::pod::{Claim, ClientIdentity, ClientTls, PodName, ServerTrust, Volume};
use crate::proto::relay::tls::Trust;
use crate::proto::relay::{self as v1, watch_claim_response, watch_response};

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
            volumes: attachment.volumes.into_iter().map(Into::into).collect(),
            dial_timeout_ms: attachment.dial_timeout.as_millis().try_into().unwrap_or(u64::MAX),
            claim: attachment.claim.map(Into::into),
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
            volumes: request
                .volumes
                .into_iter()
                .map(TryInto::try_into)
                .collect::<Result<_, _>>()?,
            dial_timeout: Duration::from_millis(request.dial_timeout_ms),
            claim: request.claim.map(Into::into),
        })
    }
}

impl From<Claim> for v1::Claim {
    fn from(Claim { files, hook, environment, proof }: Claim) -> Self {
        let files =
            files.into_iter().map(|(path, it)| v1::File { path, content: it.expose().into() });
        Self { files: files.collect(), hook, environment, proof }
    }
}

impl From<v1::Claim> for Claim {
    fn from(v1::Claim { files, hook, environment, proof }: v1::Claim) -> Self {
        let files = files.into_iter().map(|file| (file.path, file.content.into())).collect();
        Self { files, hook, environment, proof }
    }
}

impl From<Option<ClaimState>> for v1::WatchClaimResponse {
    fn from(state: Option<ClaimState>) -> Self {
        use watch_claim_response::State;
        let (state, reason) = match state {
            None => (State::Unspecified, String::new()),
            Some(ClaimState::Pending) => (State::Pending, String::new()),
            Some(ClaimState::Done) => (State::Done, String::new()),
            Some(ClaimState::Refused(why)) => (State::Refused, why),
            Some(ClaimState::Failed(why)) => (State::Failed, why),
        };
        Self { state: state.into(), reason }
    }
}

impl From<v1::WatchClaimResponse> for Option<ClaimState> {
    fn from(response: v1::WatchClaimResponse) -> Self {
        use watch_claim_response::State;
        Some(match response.state() {
            State::Unspecified => return None,
            State::Pending => ClaimState::Pending,
            State::Done => ClaimState::Done,
            State::Refused => ClaimState::Refused(response.reason),
            State::Failed => ClaimState::Failed(response.reason),
        })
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

impl From<Volume> for v1::Volume {
    fn from(volume: Volume) -> Self {
        let Volume { lun, target_path, disk_id, fs_type, encrypt_type, key_id } = volume;
        Self { lun: lun.into(), target_path, disk_id, fs_type, encrypt_type, key_id }
    }
}

impl TryFrom<v1::Volume> for Volume {
    type Error = Status;

    fn try_from(volume: v1::Volume) -> Result<Self, Status> {
        let v1::Volume { lun, target_path, disk_id, fs_type, encrypt_type, key_id } = volume;
        let lun = lun.try_into().map_err(|_| invalid(format!("LUN {lun} is out of range")))?;
        Ok(Self { lun, target_path, disk_id, fs_type, encrypt_type, key_id })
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
