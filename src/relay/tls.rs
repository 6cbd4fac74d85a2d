//! Turns a sandbox's TLS settings into a rustls client.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedCipherSuite,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::pod::{ClientIdentity, ClientTls, ServerTrust};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a valid TLS server name")]
    Name(String),
    /// The parser's own message is left out, because it may quote a line of a key.
    #[error("the {0} is not valid PEM")]
    Pem(&'static str),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

/// AWS-LC gathers entropy at its first use, which holds the thread for tens of milliseconds. Without
/// this call, a relay's first pod would wait for that.
pub fn gather_entropy() {
    // If it fails, so does each handshake, which has a pod to tell.
    let _ = crypto::aws_lc_rs::default_provider().secure_random.fill(&mut [0]);
}

pub struct Connector {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(tls: &ClientTls) -> Result<Self, Error> {
        let name = ServerName::try_from(tls.server_name.clone())
            .map_err(|_| Error::Name(tls.server_name.clone()))?;

        let mut provider = crypto::aws_lc_rs::default_provider();
        provider.cipher_suites.retain(|suite| allows(tls, *suite));
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = if tls.tls13_only {
            builder.with_protocol_versions(&[&rustls::version::TLS13])?
        } else {
            builder.with_safe_default_protocol_versions()?
        };

        let builder = match &tls.trust {
            ServerTrust::ThisVm(ca) | ServerTrust::Shared(ca) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates(ca).map_err(|_| Error::Pem("CA certificate"))? {
                    roots.add(certificate)?;
                }
                builder.with_root_certificates(roots)
            }
            ServerTrust::Anyone => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(Anyone(algorithms)))
            }
        };
        let ClientIdentity { certificate, key } = &tls.identity;
        let mut config = builder.with_client_auth_cert(
            certificates(certificate).map_err(|_| Error::Pem("client certificate"))?,
            PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
                .map_err(|_| Error::Pem("client key"))?,
        )?;
        // Redials are rare, and each must see the certificate.
        config.resumption = Resumption::disabled();
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    pub async fn connect<S>(&self, stream: S) -> std::io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        self.connector.connect(self.name.clone(), stream).await
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) }
}

fn allows(tls: &ClientTls, suite: SupportedCipherSuite) -> bool {
    let name = suite.suite().as_str().unwrap_or_default();
    suite.tls13().is_some()
        || tls.cipher_suites.is_empty()
        || tls.cipher_suites.iter().any(|allowed| allowed == name)
}

/// Accepts any certificate whose key the server holds.
#[derive(Debug)]
struct Anyone(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
