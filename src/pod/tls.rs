//! What it takes to open a TLS connection to a pod VM's forwarder.

use crate::secret::Secret;

/// Our side of one VM's TLS. Where TLS is disabled there is none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientTls {
    /// The DNS name that the forwarder's certificate must carry.
    pub server_name: String,
    pub trust: ServerTrust,
    pub identity: ClientIdentity,
    pub tls13_only: bool,
    /// IANA names that restrict TLS 1.2; empty allows all. Names that rustls lacks are ignored.
    pub cipher_suites: Vec<String>,
}

/// Which forwarders we accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerTrust {
    /// The PEM certificate of a CA made for this one VM. Azure reuses addresses, so only this
    /// proves that a second connection reaches the same VM as the first.
    ThisVm(String),
    /// The operator's PEM bundle, which vouches for every VM of an image alike.
    Shared(String),
    /// Any certificate at all (`TLS_SKIP_VERIFY`).
    Anyone,
}

/// The certificate that we show to the forwarder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientIdentity {
    /// PEM, leaf first.
    pub certificate: String,
    /// PEM: PKCS#8, SEC1 or PKCS#1.
    pub key: Secret,
}

impl ClientTls {
    /// Whether a finished handshake proves which VM answered.
    pub fn identifies_vm(&self) -> bool {
        matches!(self.trust, ServerTrust::ThisVm(_))
    }
}
