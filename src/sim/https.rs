//! Serves the simulated Azure over TLS, under a certificate authority made for the occasion.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rcgen::{ExtendedKeyUsagePurpose, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// A certificate for some names, and the authority that vouches for it.
pub struct Identity {
    pub ca_pem: String,
    pub acceptor: TlsAcceptor,
}

impl Identity {
    /// Has all the extensions that OpenSSL's strict mode, and so Python, asks for.
    pub fn new(names: &[&str]) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "peerpod-azure simulator");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut leaf = CertificateParams::new(names)?;
        leaf.use_authority_key_identifier_extension = true;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let leaf = leaf.signed_by(&key, &ca)?;

        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], key.into())?;
        Ok(Self { ca_pem: ca.pem(), acceptor: Arc::new(config).into() })
    }
}

/// Answers HTTPS on `listener` for ever.
pub async fn serve(mut listener: TcpListener, tls: TlsAcceptor, router: Router) {
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let (tls, service) = (tls.clone(), TowerToHyperService::new(router.clone()));
        // A connection that fails is the client's to report, and is often an ordered fault.
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let stream = TokioIo::new(tls.accept(stream).await?);
            let connection = http1::Builder::new().serve_connection(stream, service);
            anyhow::Ok(connection.await?)
        });
    }
}
