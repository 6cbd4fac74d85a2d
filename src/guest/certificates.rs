//! Throw-away certificates for one VM.
//!
//! Each side gets an authority of its own, which signs one certificate and whose key is then
//! dropped. Nobody can add to what a peer trusts, and no certificate fits a second VM.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use time::{Duration, OffsetDateTime};

use crate::secret::Secret;

/// A VM's clock may be well off at first boot.
const BACKDATE: Duration = Duration::days(1);
/// A running VM cannot be given new certificates, so they have to outlive any pod.
const LIFETIME: Duration = Duration::days(20 * 365);

/// A certificate chain and its private key, both in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: String,
    pub key: Secret,
}

/// An identity, and the PEM certificate by which a peer recognises it.
#[derive(Clone, Debug)]
pub struct Issued {
    pub identity: Identity,
    pub authority: String,
}

pub fn server(name: &str) -> Result<Issued, rcgen::Error> {
    let leaf = CertificateParams::new([name.to_owned()])?;
    issue(leaf, name, ExtendedKeyUsagePurpose::ServerAuth)
}

pub fn client() -> Result<Issued, rcgen::Error> {
    let leaf = CertificateParams::default();
    issue(leaf, "peerpod-azure", ExtendedKeyUsagePurpose::ClientAuth)
}

fn issue(
    leaf: CertificateParams,
    name: &str,
    purpose: ExtendedKeyUsagePurpose,
) -> Result<Issued, rcgen::Error> {
    let mut authority = named(CertificateParams::default(), "peerpod-azure authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

    let mut leaf = named(leaf, name);
    leaf.is_ca = IsCa::ExplicitNoCa;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![purpose];
    let key = new_key()?;
    Ok(Issued {
        identity: Identity {
            certificate: leaf.signed_by(&key, &authority)?.pem(),
            key: key.serialize_pem().into(),
        },
        authority: authority.pem(),
    })
}

/// The library's default, P-384, takes several times as long to make and to check.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

fn named(mut params: CertificateParams, name: &str) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATE;
    params.not_after = now + LIFETIME;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
