//! The certificate modes: in each, the daemon gets in and nobody else does.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::rig::{self, Launch, Pod, Sim, frames};

/// An operator's own certificate authority.
struct Authority(CertifiedIssuer<'static, KeyPair>);

struct Identity {
    certificate: String,
    key: String,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        Identity {
            certificate: params.signed_by(&key, &self.0).unwrap().pem() + &self.0.pem(),
            key: key.serialize_pem(),
        }
    }

    /// Has later VMs boot an image with a server certificate from this authority.
    async fn build_image(&self, sim: &Sim, with_client_ca: bool) {
        let Identity { certificate, key } = self.issue("podvm-server");
        let client_ca = with_client_ca.then(|| self.0.pem());
        let image = json!({"server_cert": certificate, "server_key": key, "client_ca": client_ca});
        sim.set_image(image).await;
    }

    /// Whether the pod's forwarder, whose certificate is from this authority, serves `client`.
    async fn admits(
        &self,
        pod: &Pod,
        client: Option<&Identity>,
        version: &'static SupportedProtocolVersion,
    ) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        let config = match client {
            None => config.with_no_client_auth(),
            Some(Identity { certificate, key }) => {
                let chain = CertificateDer::pem_slice_iter(certificate.as_bytes());
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                config.with_client_auth_cert(chain.flatten().collect(), key).unwrap()
            }
        };
        let forwarder = (pod.vm().await.private_ip.unwrap(), 15150);
        let stream = TcpStream::connect(forwarder).await.unwrap();
        let health_check = async {
            let connector = TlsConnector::from(Arc::new(config));
            let mut stream = connector.connect("podvm-server".try_into().unwrap(), stream).await?;
            stream.write_all(&frames::request(1, "grpc.Health/Check", b"")).await?;
            stream.read_u32().await
        };
        health_check.await.is_ok()
    }
}

fn with_client(launch: Launch, client: &Identity) -> Launch {
    launch.env_file("CERT_FILE", &client.certificate).env_file("CERT_KEY", &client.key)
}

async fn running_pod(sim: &Sim) -> (Pod, rig::Agent) {
    let pod = sim.pod("web").await;
    let agent = pod.run().await;
    agent.check().await.unwrap();
    (pod, agent)
}

#[test]
fn an_own_client_certificate_guards_even_the_first_vm() {
    rig::run(async |sim| {
        let client = Authority::new().issue("node");
        let _daemon = with_client(sim.serve(), &client).start().await;
        let (pod, _agent) = running_pod(&sim).await;

        let apf = pod.guest().await.apf();
        let trusted = apf["tls-client-ca"].as_str().unwrap();
        assert_eq!(trusted.matches("BEGIN CERTIFICATE").count(), 1);
        assert!(client.certificate.starts_with(trusted));
    });
}

#[test]
fn an_own_client_key_is_not_stored_with_a_warm_vm_and_the_next_daemon_still_reaches_it() {
    rig::run(async |sim| {
        let client = Authority::new().issue("node");
        let serve = with_client(sim.serve(), &client).env("WARM_VMS", 1);
        let mut daemon = serve.start().await;
        daemon.wait_for_pool(1).await;
        daemon.kill().await;
        let records = std::fs::read_dir(rig::PODS_DIR).unwrap().flatten();
        let mut stored =
            records.flat_map(|it| std::fs::read_to_string(it.path().join("warm.json")));
        assert!(!stored.next().unwrap().contains("PRIVATE KEY"));

        let daemon = serve.start().await;
        daemon.wait_for_pool(1).await;
        assert_eq!(sim.requests("vm.put").await.len(), 1);
    });
}

#[test]
fn an_image_with_its_own_certificates_is_sent_no_key_and_keeps_its_own_client_ca() {
    rig::run(async |sim| {
        let ours = Authority::new();
        ours.build_image(&sim, true).await;
        let launch = sim.serve().env_file("CACERT_FILE", &ours.0.pem());
        let _daemon = with_client(launch, &ours.issue("node")).start().await;
        let (pod, _agent) = running_pod(&sim).await;

        assert_eq!(pod.guest().await.apf().get("tls-server-key"), None);
        let (colleague, stranger) = (ours.issue("other"), Authority::new().issue("node"));
        assert!(ours.admits(&pod, Some(&colleague), &TLS13).await);
        assert!(!ours.admits(&pod, Some(&stranger), &TLS13).await);
    });
}

#[test]
fn an_image_without_a_client_ca_still_admits_only_the_daemon() {
    rig::run(async |sim| {
        let ours = Authority::new();
        ours.build_image(&sim, false).await;
        let _daemon = sim.serve().env_file("CACERT_FILE", &ours.0.pem()).start().await;
        let (pod, _agent) = running_pod(&sim).await;

        assert!(!ours.admits(&pod, None, &TLS13).await);
        assert!(!ours.admits(&pod, Some(&ours.issue("other")), &TLS13).await);
    });
}

#[test]
fn a_forwarder_from_another_authority_is_refused_unless_verification_is_off() {
    rig::run(async |sim| {
        Authority::new().build_image(&sim, false).await;
        let launch = sim.serve().env_file("CACERT_FILE", &Authority::new().0.pem());
        let mut daemon = launch.clone().env("PROXY_TIMEOUT", "3s").start().await;
        let pod = sim.pod("web").await;
        assert!(pod.try_run().await.is_err());
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;
        daemon.terminate().await;

        let daemon = launch.env("TLS_SKIP_VERIFY", true).start().await;
        daemon.wait_for_log("can pose as a pod VM").await;
        running_pod(&sim).await;
    });
}

#[test]
fn the_minimum_version_binds_the_forwarder() {
    rig::run(async |sim| {
        let ours = Authority::new();
        ours.build_image(&sim, true).await;
        let client = ours.issue("node");
        let launch = with_client(sim.serve().env_file("CACERT_FILE", &ours.0.pem()), &client);
        for (minimum, takes_1_2) in [("VersionTLS12", true), ("VersionTLS13", false)] {
            let mut daemon = launch.clone().env("TLS_MIN_VERSION", minimum).start().await;
            let (pod, _agent) = running_pod(&sim).await;
            assert_eq!(ours.admits(&pod, Some(&client), &TLS12).await, takes_1_2);
            pod.stop().await.unwrap();
            daemon.terminate().await;
        }
    });
}

#[test]
fn suites_that_only_the_forwarder_has_are_passed_on() {
    rig::run(async |sim| {
        let suite = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA";
        let _daemon = sim.serve().env("TLS_CIPHER_SUITES", suite).start().await;
        let (pod, _agent) = running_pod(&sim).await;
        assert_eq!(pod.guest().await.apf()["tls-cipher-suites"], json!([suite]));
    });
}

#[test]
fn tls_can_be_switched_off_and_the_daemon_says_what_that_means() {
    rig::run(async |sim| {
        sim.set_image(json!({"disable_tls": true})).await;
        let daemon = sim.serve().arg("--disable-tls").start().await;
        daemon.wait_for_log("anyone who can reach a pod VM").await;
        running_pod(&sim).await;
    });
}
