//! The forwarder's side of mutual TLS.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio_rustls::TlsAcceptor;

use super::Image;
use super::user_data::ForwarderConfig;

/// `None` if the image has TLS switched off.
pub fn acceptor(config: &ForwarderConfig, image: &Image) -> Result<Option<TlsAcceptor>> {
    if image.disable_tls {
        return Ok(None);
    }
    let has_suites = config.tls_cipher_suites.iter().flatten().next().is_some();
    let versions = match config.tls_min_version.as_deref() {
        None | Some("" | "VersionTLS12") => vec![&TLS13, &TLS12],
        Some("VersionTLS13") => {
            ensure!(!has_suites, "cipher suites cannot be chosen for TLS 1.3");
            vec![&TLS13]
        }
        Some(other) => bail!("unknown TLS version {other:?}"),
    };
    let provider = Arc::new(aws_lc_rs::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;

    let builder = match pem(&config.tls_client_ca, &image.client_ca) {
        Some(bundle) => {
            let verifier = InBundleOrChained::new(bundle, provider).context("bad client CA")?;
            builder.with_client_cert_verifier(Arc::new(verifier))
        }
        // As the real one does. It is the daemon's job never to let this happen.
        None => builder.with_no_client_auth(),
    };

    let chain = pem(&config.tls_server_cert, &image.server_cert);
    let chain = CertificateDer::pem_slice_iter(chain.context("there is no server certificate")?);
    let key = pem(&config.tls_server_key, &image.server_key).context("there is no server key")?;
    let config = builder
        .with_single_cert(chain.collect::<Result<_, _>>()?, PrivateKeyDer::from_pem_slice(key)?)
        .context("bad server certificate or key")?;
    Ok(Some(Arc::new(config).into()))
}

/// The real forwarder prefers the files that its flags name to what userData says.
fn pem<'a>(sent: &'a Option<String>, built_in: &'a Option<String>) -> Option<&'a [u8]> {
    let mut given = [built_in, sent].into_iter().flatten();
    given.find(|text| !text.is_empty()).map(String::as_bytes)
}

/// Go's rule: a client's certificate must chain to the bundle, or be in it.
#[derive(Debug)]
struct InBundleOrChained {
    bundle: Vec<CertificateDer<'static>>,
    chained: Arc<dyn ClientCertVerifier>,
}

impl InBundleOrChained {
    fn new(pem: &[u8], provider: Arc<CryptoProvider>) -> Result<Self> {
        let bundle = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(bundle.clone());
        let chained =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?;
        Ok(Self { bundle, chained })
    }
}

impl ClientCertVerifier for InBundleOrChained {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        use rustls::CertificateError::{BadSignature, Other, UnknownIssuer};
        match self.chained.verify_client_cert(leaf, intermediates, now) {
            // Dates and key usage have errors of their own. `Other` is a leaf with the CA flag.
            Err(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_)))
                if self.bundle.contains(leaf) =>
            {
                Ok(ClientCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chained.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chained.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chained.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chained.supported_verify_schemes()
    }
}
