//! Keys and tokens go where they must and nowhere else.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{self, Condition, Pod, assert_contains, eventually};

#[test]
fn a_whole_life_at_trace_level_logs_no_secret() {
    rig::run(async |sim| {
        let mut daemon = sim.serve().env("RUST_LOG", "trace").start().await;
        let initdata =
            "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = 'attested-secret'";
        let pod = sim.pod("web").await.annotate("cc_init_data", initdata);
        let agent = pod.run().await;
        agent.echo(b"container-secret").await.unwrap();
        let guest = pod.guest().await;
        let journal = format!("{}/{}/sandbox.json", rig::PODS_DIR, pod.id);
        let journal = std::fs::read_to_string(journal).unwrap();
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;
        let metrics = daemon.metrics().await.0;
        assert!(daemon.terminate().await.success());

        let put = sim.requests("vm.put").await.remove(0).body;
        let poll = sim.requests("poll").await.remove(0).query.unwrap();
        let apf = guest.apf();
        let secrets = [
            "simulated-access-token",
            "attested-secret",
            "container-secret",
            "PRIVATE KEY",
            &sim.setting("AZURE_CLIENT_SECRET"),
            &put["properties"]["userData"].as_str().unwrap()[..40],
            &guest.files["/run/peerpod/initdata"][..40],
            apf["tls-server-key"].as_str().unwrap().lines().nth(2).unwrap(),
            // The operation's URL is signed.
            &poll[poll.len() - 20..],
        ];
        let log = daemon.log();
        assert_contains(&log, "DEBUG");
        for secret in secrets {
            let as_numbers = format!("{:?}", secret.as_bytes());
            for (name, text) in [("log", &log), ("metrics", &metrics), ("journal", &journal)] {
                assert!(!text.contains(secret), "{secret:?} is in the {name}");
                assert!(!text.contains(as_numbers.trim_matches(['[', ']'])));
            }
        }
    });
}

/// Shakes hands with the pod's forwarder as a stranger, and returns how the guest ended it.
async fn knock(pod: &Pod, identity: Option<rcgen::CertifiedKey<rcgen::KeyPair>>) -> String {
    let vm = pod.vm().await;
    let verifier = AnyServer(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = rustls::ClientConfig::builder_with_provider(verifier.0.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity {
        None => config.with_no_client_auth(),
        Some(own) => {
            let config =
                config.with_client_auth_cert(vec![own.cert.into()], own.signing_key.into());
            config.unwrap()
        }
    };
    let stream = TcpStream::connect((vm.private_ip.unwrap(), 15150)).await;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = connector.connect(vm.name.try_into().unwrap(), stream.unwrap());
    // In TLS 1.3 the server judges the client after the handshake.
    let refusal = stream.await.unwrap().read_u8().await.unwrap_err();
    refusal.to_string()
}

#[test]
fn the_guest_refuses_a_client_without_the_sandboxs_certificate() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let (pod, other) = (sim.pod("web").await, sim.pod("other").await);
        let (agent, _other) = tokio::join!(pod.run(), other.run());

        let stranger = rcgen::generate_simple_self_signed(["stranger".to_owned()]).unwrap();
        assert_contains(&knock(&pod, None).await, "CertificateRequired");
        assert_contains(&knock(&pod, Some(stranger)).await, "fatal alert");
        agent.check().await.unwrap();

        let (ours, theirs) = (pod.guest().await.apf(), other.guest().await.apf());
        for part in ["tls-client-ca", "tls-server-key"] {
            assert_ne!(ours[part], theirs[part], "two pods share their {part}");
        }
    });
}

#[test]
fn the_daemon_sends_nothing_to_a_guest_with_the_wrong_certificate() {
    rig::run(async |sim| {
        sim.set_condition("", Condition::WrongCertificate).await;
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        pod.create().await.unwrap();
        let refused = eventually("the daemon has refused the guest twice", async || {
            Some(pod.guest().await).filter(|guest| guest.refused_handshakes >= 2)
        });
        tokio::select! {
            outcome = pod.start() => panic!("StartVM ended: {outcome:?}"),
            guest = refused => assert_eq!(guest.connections, 0),
        }
        sim.assert_nothing_left().await;
    });
}

#[test]
fn the_token_follows_no_link_to_another_origin() {
    rig::run(async |sim| {
        let elsewhere = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("https://{}", elsewhere.local_addr().unwrap());
        let fault = json!({"do": "foreign_origin", "origin": origin, "times": 0});
        let seeded = ["one", "two"].map(|name| sim.post("/vms", json!({"name": name})));
        futures_util::future::join_all(seeded).await;
        sim.scenario(json!({"page_size": 1})).await;
        sim.fault(fault).await;

        let life = async {
            let list = sim.command(&["vm", "list"]).output().await;
            assert_eq!(list.code, 1, "{list:?}");
            let _daemon = sim.serve().start().await;
            let pod = sim.pod("web").await;
            let _ = pod.try_run().await;
            assert!(!sim.requests("vm.put").await.is_empty());
            pod.stop().await.unwrap();
            sim.assert_nothing_left().await;
        };
        tokio::select! {
            biased;
            _ = elsewhere.accept() => panic!("{origin} was dialled"),
            () = life => {}
        }
    });
}

#[test]
fn workload_identity_logs_in_with_the_federated_token() {
    rig::run(async |sim| {
        let serve = sim.serve().env("AZURE_CLIENT_SECRET", "");
        let serve = serve.env("AZURE_FEDERATED_TOKEN_FILE", "/run/token");
        std::fs::write("/run/token", "a-token-of-another-cluster").unwrap();
        let refused = serve.output().await;
        assert_eq!(refused.code, 1);
        assert_contains(&refused.stderr, "AADSTS");
        assert!(!refused.stderr.contains("a-token-of-another-cluster"));

        std::fs::write("/run/token", "simulated-federated-token").unwrap();
        let daemon = serve.env("RUST_LOG", "trace").start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;
        assert!(!daemon.log().contains("simulated-federated-token"));
    });
}

/// A stranger does not care whom it talks to.
#[derive(Debug)]
struct AnyServer(Arc<rustls::crypto::CryptoProvider>);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        (self.0.signature_verification_algorithms).supported_schemes()
    }
}
