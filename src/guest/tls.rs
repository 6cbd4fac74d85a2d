//! The TLS settings, and what they mean for each end of a VM's connection.
//!
//! A forwarder with no client CA accepts anyone, so every mode that has TLS sends one. An image
//! that carries its own CA prefers that and ignores ours.

use std::str::FromStr;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::certificates::{self, Identity, Issued};
use crate::pod::{ClientIdentity, ClientTls, ServerTrust};
use crate::secret::Secret;

/// The name in the certificate of an image that carries its own.
const SHARED_SERVER_NAME: &str = "podvm-server";

/// The settings as given, with the contents of the files that they name.
#[derive(Clone, Debug, Default)]
pub struct TlsSettings {
    pub disabled: bool,
    pub skip_verify: bool,
    /// From `CACERT_FILE`.
    pub ca_certificates: Option<String>,
    /// From `CERT_FILE`.
    pub client_certificate: Option<String>,
    /// From `CERT_KEY`.
    pub client_key: Option<Secret>,
    pub min_version: Option<TlsVersion>,
    pub cipher_suites: Vec<CipherSuite>,
}

/// Settings that are known to work together. The default is mutual TLS with generated keys.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    disabled: bool,
    skip_verify: bool,
    server_authorities: Option<String>,
    client: Option<Issued>,
    min_version: Option<TlsVersion>,
    cipher_suites: Vec<CipherSuite>,
}

/// What is wrong with one setting.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: expected {expected}")]
pub struct TlsError {
    pub setting: &'static str,
    pub expected: &'static str,
}

/// The forwarder's side.
pub(super) struct GuestTls<'a> {
    /// `None` if the image carries its own.
    pub server: Option<Identity>,
    pub client_ca: String,
    pub min_version: Option<TlsVersion>,
    pub cipher_suites: &'a [CipherSuite],
}

impl Tls {
    /// Reports every setting that is wrong, not only the first.
    pub fn new(settings: TlsSettings) -> Result<Self, Vec<TlsError>> {
        let mut errors = Vec::new();
        if let Some(pem) = &settings.ca_certificates {
            errors.extend(parse_certificates("CACERT_FILE", pem).err());
        }
        let client = own_client(settings.client_certificate, settings.client_key);
        let client = client.map_err(|error| errors.push(error));
        if settings.min_version == Some(TlsVersion::V1_3) && !settings.cipher_suites.is_empty() {
            errors.push(TlsError {
                setting: "TLS_CIPHER_SUITES",
                expected: "no suites with TLS_MIN_VERSION=VersionTLS13, whose suites are fixed",
            });
        }
        match client {
            Ok(client) if errors.is_empty() => Ok(Self {
                disabled: settings.disabled,
                skip_verify: settings.skip_verify,
                server_authorities: settings.ca_certificates,
                client,
                min_version: settings.min_version,
                cipher_suites: settings.cipher_suites,
            }),
            _ => Err(errors),
        }
    }

    /// Whether each VM has a certificate of its own, which is checked.
    pub fn identifies_vms(&self) -> bool {
        self.verifies_guests() && self.server_authorities.is_none()
    }

    pub fn verifies_guests(&self) -> bool {
        !self.disabled && !self.skip_verify
    }

    /// From `CERT_FILE` and `CERT_KEY`. It opens every VM.
    pub fn shared_client(&self) -> Option<ClientIdentity> {
        let Identity { certificate, key } = self.client.clone()?.identity;
        Some(ClientIdentity { certificate, key })
    }

    /// What start-up should say about settings that weaken the link.
    pub fn warning(&self) -> Option<&'static str> {
        if self.disabled {
            Some("TLS is disabled: anyone who can reach a pod VM can control it")
        } else if self.skip_verify {
            Some("TLS_SKIP_VERIFY is set: anyone who can intercept traffic can pose as a pod VM")
        } else {
            None
        }
    }

    /// Both ends' credentials for one VM, or `None` if TLS is off.
    pub(super) fn issue(
        &self,
        vm: &str,
    ) -> Result<Option<(GuestTls<'_>, ClientTls)>, rcgen::Error> {
        if self.disabled {
            return Ok(None);
        }
        let client = self.client.clone().map_or_else(certificates::client, Ok)?;
        let (server, server_name, trust) = match &self.server_authorities {
            Some(pem) => (None, SHARED_SERVER_NAME, ServerTrust::Shared(pem.clone())),
            None => {
                let server = certificates::server(vm)?;
                (Some(server.identity), vm, ServerTrust::ThisVm(server.authority))
            }
        };
        let theirs = GuestTls {
            server,
            client_ca: client.authority,
            min_version: self.min_version,
            cipher_suites: &self.cipher_suites,
        };
        let ours = ClientTls {
            server_name: server_name.to_owned(),
            trust: if self.skip_verify { ServerTrust::Anyone } else { trust },
            identity: ClientIdentity {
                certificate: client.identity.certificate,
                key: client.identity.key,
            },
            tls13_only: self.min_version == Some(TlsVersion::V1_3),
            cipher_suites: self.cipher_suites.iter().map(|suite| suite.0.to_owned()).collect(),
        };
        Ok(Some((theirs, ours)))
    }
}

fn own_client(
    certificate: Option<String>,
    key: Option<Secret>,
) -> Result<Option<Issued>, TlsError> {
    let error = |setting, expected| TlsError { setting, expected };
    let (certificate, key) = match (certificate, key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(None),
        (Some(_), None) => return Err(error("CERT_KEY", "the key that goes with CERT_FILE")),
        (None, Some(_)) => {
            return Err(error("CERT_FILE", "the certificate that goes with CERT_KEY"));
        }
    };
    let chain = parse_certificates("CERT_FILE", &certificate)?;
    // Only the leaf goes to the VM. The file's issuers would admit all their other clients, and
    // it may hold the key as well.
    let authority = chain.iter().take(1).map(to_pem).collect();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
        .ok()
        .and_then(|der| CertifiedKey::from_der(chain.clone(), der, &provider).ok())
        .ok_or(error(
            "CERT_KEY",
            "an unencrypted PEM key that matches the first certificate, an X.509 v3 one, in CERT_FILE",
        ))?;
    let certificate = chain.iter().map(to_pem).collect();
    let identity = Identity { certificate, key };
    Ok(Some(Issued { identity, authority }))
}

fn parse_certificates(
    setting: &'static str,
    pem: &str,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let is_valid =
        |der: &CertificateDer<'_>| rustls::RootCertStore::empty().add(der.clone()).is_ok();
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty() && chain.iter().all(is_valid))
        .ok_or(TlsError { setting, expected: "a file of one or more PEM certificates" })
}

fn to_pem(certificate: &CertificateDer<'_>) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate.as_ref()), style)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

impl TlsVersion {
    pub fn name(self) -> &'static str {
        match self {
            Self::V1_2 => "VersionTLS12",
            Self::V1_3 => "VersionTLS13",
        }
    }
}

/// A suite that the forwarder knows. Any other name would stop it from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CipherSuite(&'static str);

impl CipherSuite {
    const KNOWN: &[&str] = &[
        "TLS_AES_128_GCM_SHA256",
        "TLS_AES_256_GCM_SHA384",
        "TLS_CHACHA20_POLY1305_SHA256",
        "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
        "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
        "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
        "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
        "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
        "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
        "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
        "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
        "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
        "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
        "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
        "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
        "TLS_RSA_WITH_AES_128_CBC_SHA",
        "TLS_RSA_WITH_AES_128_CBC_SHA256",
        "TLS_RSA_WITH_AES_128_GCM_SHA256",
        "TLS_RSA_WITH_AES_256_CBC_SHA",
        "TLS_RSA_WITH_AES_256_GCM_SHA384",
        "TLS_RSA_WITH_RC4_128_SHA",
    ];

    pub fn name(self) -> &'static str {
        self.0
    }
}

impl FromStr for CipherSuite {
    type Err = TlsError;

    fn from_str(name: &str) -> Result<Self, TlsError> {
        // Kubernetes also takes the two ChaCha20 suites by their old names, without the hash.
        let name = match name.trim() {
            old if old.starts_with("TLS_ECDHE") && old.ends_with("POLY1305") => {
                format!("{old}_SHA256")
            }
            name => name.to_owned(),
        };
        let known = Self::KNOWN.iter().find(|&&known| known == name);
        known.copied().map(Self).ok_or(TlsError {
            setting: "TLS_CIPHER_SUITES",
            expected: "IANA names such as TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        })
    }
}
