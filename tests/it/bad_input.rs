//! Bad input gets a clear error, creates nothing, and harms neither the daemon nor other pods.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::rig::frames::{MAX_BODY, REQUEST, answer, frame, request};
use crate::rig::{
    self, Code, Connection, PODS_DIR, Pod, SOCKET, Shape, Shim, Sim, assert_contains,
};

/// Runs `abuse` beside a running pod, which must be all that there is afterwards.
fn beside_a_pod(abuse: impl AsyncFnOnce(&Sim)) {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let bystander = sim.pod("bystander").await;
        let agent = bystander.run().await;

        abuse(&sim).await;

        agent.check().await.unwrap();
        bystander.assert_reachable().await;
        assert_eq!(sim.requests("vm.put").await.len(), 1);
        bystander.stop().await.unwrap();
        sim.assert_nothing_left().await;
    });
}

/// CreateVM must fail alike over ttrpc and gRPC.
async fn assert_refused(pod: &Pod, reason: &str) {
    for shim in [Shim::go(SOCKET), Shim::grpc(SOCKET).await] {
        let status = shim.create_vm(pod.request()).await.expect_err(reason);
        assert_contains(status.message(), reason);
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
    }
}

#[test]
fn a_bad_sandbox_id() {
    beside_a_pod(async |sim| {
        let mut pod = sim.pod("web").await;
        for id in ["", &"a".repeat(65), "..", "../escaped", "a/b", "a\0", "a:b"] {
            pod.id = id.into();
            assert_refused(&pod, "sandbox id").await;
            assert_eq!(pod.start().await.unwrap_err().code(), Code::InvalidArgument);
        }
        assert!(!std::fs::exists(format!("{PODS_DIR}/../escaped")).unwrap());
    });
}

#[test]
fn a_start_that_no_create_came_before() {
    beside_a_pod(async |sim| {
        let pod = sim.pod("web").await;
        let status = pod.start().await.unwrap_err();
        assert_eq!(status.code(), Code::NotFound);
        assert_contains(status.message(), &pod.id);
    });
}

#[test]
fn a_missing_pod_name_or_namespace() {
    beside_a_pod(async |sim| {
        assert_refused(&sim.pod("").await, "sandbox-name").await;
        let mut pod = sim.pod("web").await;
        pod.namespace.clear();
        assert_refused(&pod, "sandbox-namespace").await;
    });
}

#[test]
fn a_path_that_is_not_a_pods_network_namespace() {
    beside_a_pod(async |sim| {
        std::fs::write("/run/file", "").unwrap();
        nix::unistd::mkfifo("/run/fifo", nix::sys::stat::Mode::S_IRWXU).unwrap();
        let mut pod = sim.pod("web").await;
        for path in [
            "",
            "/run/netns/absent",
            "/run/file",
            "/run/fifo",
            "/run",
            "/proc/self/ns/mnt",
            "/proc/self/ns/net",
        ] {
            pod.netns = path.into();
            assert_refused(&pod, path).await;
            assert_refused(&pod, "network namespace").await;
        }
    });
}

#[test]
fn a_pod_network_that_cannot_be_tunnelled() {
    beside_a_pod(async |sim| {
        for (shape, reason) in [
            (Shape::NoDefaultRoute, "default route"),
            (Shape::NoAddress, "IPv4 address"),
            (Shape::TwoAddresses, "IPv4 address"),
        ] {
            assert_refused(&sim.shaped_pod("web", shape).await, reason).await;
        }
    });
}

#[test]
fn initdata_that_is_invalid_or_too_large() {
    beside_a_pod(async |sim| {
        let noise: String = (0..100_000).map(|_| fastrand::alphanumeric()).collect();
        let head = "version = '0.1.0'\nalgorithm =";
        for (initdata, reason) in [
            ("not TOML".to_owned(), "cc_init_data"),
            (format!("{head} 'md5'\n[data]"), "algorithm"),
            (format!("{head} 'sha256'\n[data]\n'aa.toml' = '{noise}'"), "apf.json"),
        ] {
            let pod = sim.pod("web").await.annotate("cc_init_data", &initdata);
            assert_refused(&pod, reason).await;
        }
    });
}

#[test]
fn an_unknown_method_or_a_payload_that_is_not_its_request() {
    beside_a_pod(async |_| {
        for shim in [Shim::go(SOCKET), Shim::grpc(SOCKET).await] {
            for method in ["hypervisor.Hypervisor/PauseVM", "other.Service/CreateVM"] {
                let status = shim.call::<()>(method, ()).await.unwrap_err();
                assert_eq!(status.code(), Code::Unimplemented, "{method}");
            }
        }
        let connection = Connection::open(SOCKET).await.unwrap();
        let call = connection.call_raw("hypervisor.Hypervisor/CreateVM", vec![0xff; 9]);
        assert_eq!(call.await.unwrap_err().code(), Code::InvalidArgument);
    });
}

#[test]
fn an_oversized_or_garbage_frame_is_answered_and_the_connection_lives() {
    beside_a_pod(async |_| {
        let mut socket = UnixStream::connect(SOCKET).await.unwrap();
        for (bytes, outcome) in [
            (frame(1, REQUEST, &vec![0; MAX_BODY + 1]), (1, Err(Code::ResourceExhausted))),
            (frame(3, REQUEST, &[0xff; 64]), (3, Err(Code::InvalidArgument))),
            (request(5, "hypervisor.Hypervisor/Version", b""), (5, Ok(()))),
        ] {
            socket.write_all(&bytes).await.unwrap();
            let (stream, payload) = answer(&mut socket).await;
            assert_eq!((stream, payload.map(drop)), outcome);
        }
    });
}

#[test]
fn a_truncated_frame_or_another_protocol_ends_only_its_connection() {
    beside_a_pod(async |_| {
        let _silent = UnixStream::connect(SOCKET).await.unwrap();
        for bytes in [
            &b""[..],
            &[0, 0, 0],
            &frame(1, REQUEST, &[0; 100])[..15],
            b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n",
            &[0xff; 1000],
        ] {
            let mut socket = UnixStream::connect(SOCKET).await.unwrap();
            socket.write_all(bytes).await.unwrap();
            socket.shutdown().await.unwrap();
            // Returns once the daemon has closed or reset its end.
            let _ = socket.read_to_end(&mut Vec::new()).await;
        }
    });
}

#[test]
fn silent_callers_of_the_metrics_port_hold_few_descriptors_and_are_cut_off() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        let before = daemon.open_descriptors();
        let mut callers = Vec::new();
        for _ in 0..60 {
            callers.push(tokio::net::TcpStream::connect(&daemon.metrics).await.unwrap());
        }
        let held = || daemon.open_descriptors().saturating_sub(before);
        rig::eventually("some are accepted", async || held() > 20).await;
        assert_eq!(daemon.probe("/healthz").await, Some(200));
        assert!(held() < 45, "{}", held());
        for caller in &mut callers {
            assert_eq!(caller.read(&mut [0]).await.unwrap(), 0);
        }
        assert_eq!(daemon.metrics().await.sum("peerpod_ready", &[]), 1.0);
    });
}
