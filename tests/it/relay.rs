//! The agent socket: what passes through it, what does not, and how a session ends.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use futures_util::future::{join_all, select};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use ttrpc::proto::Codec;

use crate::rig::frames::{DATA, MAX_BODY, REQUEST, RESPONSE, answer, frame, request};
use crate::rig::messages::envelope;
use crate::rig::{self, Code, Condition, Pod, assert_contains, eventually};

fn echo(stream: u32, payload: &[u8]) -> Vec<u8> {
    request(stream, "sim.Echo/Echo", payload)
}

/// Starts the pod, and opens bare connections to its agent socket.
async fn start<const N: usize>(pod: &Pod) -> [UnixStream; N] {
    let path = pod.create().await.unwrap();
    pod.start().await.unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let sockets = join_all((0..N).map(async |_| UnixStream::connect(&path).await.unwrap()));
    sockets.await.try_into().unwrap()
}

#[test]
fn any_method_passes_with_its_payload_status_and_deadline() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let agent = pod.run().await;

        for len in [0, 1, 32 << 10, MAX_BODY - 100] {
            let payload: Vec<u8> = (0..len).map(|n| (n % 251) as u8).collect();
            assert!(agent.echo(&payload).await.unwrap() == payload, "{len} bytes");
        }
        let refusal = agent.0.call_raw("grpc.AgentService/NextYear", vec![0xff]).await.unwrap_err();
        assert_eq!((refusal.code(), refusal.message()), (Code::Unimplemented, "method NextYear"));

        // On a bare connection no client gives up first, so the answer is the guest's.
        let wait = envelope("grpc.AgentService/WaitProcess", Vec::new(), Duration::from_millis(1));
        let mut socket = UnixStream::connect(pod.create().await.unwrap()).await.unwrap();
        socket.write_all(&frame(1, REQUEST, &wait.encode().unwrap())).await.unwrap();
        assert_eq!(answer(&mut socket).await, (1, Err(Code::DeadlineExceeded)));
    });
}

#[test]
fn stream_ids_may_fall_and_clash_between_connections() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let [mut a, mut b] = start(&sim.pod("web").await).await;
        for stream in [9, 3, 4, u32::MAX, 1, 1] {
            a.write_all(&echo(stream, b"a")).await.unwrap();
            b.write_all(&echo(stream, b"b")).await.unwrap();
            assert_eq!(answer(&mut b).await, (stream, Ok(b"b".into())));
            assert_eq!(answer(&mut a).await, (stream, Ok(b"a".into())));
        }
    });
}

#[test]
fn bad_frames_are_answered_or_dropped_and_never_reach_the_guest() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let [mut socket, mut truncated] = start(&pod).await;
        truncated.write_all(&echo(1, b"cut short")[..15]).await.unwrap();
        drop(truncated);

        for (kind, stream) in [(DATA, 1), (RESPONSE, 1), (0, 3), (77, 5)] {
            socket.write_all(&frame(stream, kind, b"stray")).await.unwrap();
        }
        socket.write_all(&frame(7, REQUEST, &[0xff; 20])).await.unwrap();
        assert_eq!(answer(&mut socket).await, (7, Err(Code::InvalidArgument)));
        socket.write_all(&frame(9, REQUEST, &vec![0; MAX_BODY + 1])).await.unwrap();
        assert_eq!(answer(&mut socket).await, (9, Err(Code::ResourceExhausted)));

        socket.write_all(&echo(11, b"fine")).await.unwrap();
        assert_eq!(answer(&mut socket).await, (11, Ok(b"fine".into())));
        let guest = pod.guest().await;
        assert_eq!((guest.connections, guest.calls["Echo"]), (1, 1));
    });
}

#[test]
fn a_shim_that_does_not_read_is_held_back_and_loses_nothing() {
    const CALLS: u32 = 400;
    const PAYLOAD: usize = 128 << 10;
    rig::run(async |sim| {
        // At the tests' pace, the kernel would give up on a guest that stalls for 3 s.
        let relay = sim.start_relay_at_scale(1).await;
        let _daemon = sim.serve().with_relay().start().await;
        let other = sim.pod("other").await.run().await;
        let [socket] = start(&sim.pod("web").await).await;
        let (mut reader, mut writer) = socket.into_split();
        let before = relay.memory_kib();

        let (sent, mut progress) = tokio::sync::watch::channel(0);
        let writing = tokio::spawn(async move {
            for call in 0..CALLS {
                writer.write_all(&echo(call, &vec![call as u8; PAYLOAD])).await.unwrap();
                sent.send_replace(call + 1);
            }
            writer
        });
        // A slow machine can only end this wait early, which makes the checks weaker, not wrong.
        while let Ok(Ok(())) =
            tokio::time::timeout(Duration::from_secs(1), progress.changed()).await
        {}
        assert!(*progress.borrow() < CALLS, "the relay took 50 MiB that nobody read");
        let grown = relay.memory_kib().saturating_sub(before);
        assert!(grown < 4 << 10, "the relay grew by {grown} KiB");
        other.check().await.unwrap();

        let mut answered = Vec::new();
        for _ in 0..CALLS {
            let (call, payload) = answer(&mut reader).await;
            assert!(payload.unwrap() == vec![call as u8; PAYLOAD]);
            answered.push(call);
        }
        answered.sort_unstable();
        assert!(answered.into_iter().eq(0..CALLS));
        writing.await.unwrap();
    });
}

#[test]
fn calls_that_pile_up_are_refused_and_the_shims_leaving_is_still_seen() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let [mut socket] = start(&sim.pod("web").await).await;
        sim.set_condition("web", Condition::SilentAgent).await;
        let calls: Vec<u8> = (0..=4096).flat_map(|call| echo(call, b"")).collect();
        socket.write_all(&calls).await.unwrap();
        assert_eq!(answer(&mut socket).await, (4096, Err(Code::ResourceExhausted)));
        drop(socket);
        sim.assert_nothing_left().await;
    });
}

#[test]
fn only_the_last_connection_that_carried_a_request_ends_the_pod() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let [probe, mut silent] = start(&pod).await;
        drop(probe);
        let (first, second) = (pod.agent().await.unwrap(), pod.agent().await.unwrap());
        first.check().await.unwrap();
        second.check().await.unwrap();
        drop(first);
        second.check().await.unwrap();
        pod.assert_reachable().await;

        drop(second);
        assert_eq!(silent.read(&mut [0]).await.unwrap(), 0, "the silent connection was written to");
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_dead_vm_fails_its_own_pod_and_stalls_no_other() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        let (busy, idle, well) =
            (sim.pod("busy").await, sim.pod("idle").await, sim.pod("well").await);
        let (busy_agent, [mut idle_socket], well_agent) =
            tokio::join!(busy.run(), start(&idle), well.run());
        let waiting = busy_agent.wait_process("pause");
        let deaths = async {
            eventually("the call is pending", async || {
                busy.guest().await.calls.contains_key("WaitProcess")
            })
            .await;
            sim.evict(&busy.vm().await.name).await;
            sim.set_condition("idle", Condition::Unreachable).await;
            assert_eq!(idle_socket.read(&mut [0]).await.unwrap(), 0);
        };
        let streaming = async {
            for line in 1.. {
                assert_eq!(well_agent.read_stdout("app").await.unwrap(), line);
            }
        };
        let ending = async {
            let (waited, ()) = tokio::join!(waiting, deaths);
            assert_eq!(waited.unwrap_err().code(), Code::Unavailable);
        };
        select(Box::pin(ending), Box::pin(streaming)).await;

        eventually("both are counted as lost", async || {
            daemon.metrics().await.sum("peerpod_lost_sandboxes_total", &[]) == 2.0
        })
        .await;
        let log = daemon.log();
        let line =
            log.lines().find(|line| line.contains("redialling for") && line.contains(&idle.id));
        assert_contains(line.expect("the reason is logged with its sandbox"), "default/idle");
        well.assert_reachable().await;
        well.stop().await.unwrap();
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_guest_that_never_answers_is_diagnosed() {
    let cases = [
        (Condition::PortClosed, "port closed", "FORWARDER_PORT"),
        (Condition::Unreachable, "no answer to connection attempts", "network security group"),
        (Condition::WrongCertificate, "TLS refused", "certificates"),
        (Condition::SilentAgent, "agent silent", "kata-agent"),
    ];
    rig::run(async |sim| {
        // Through a separate relay, so that the diagnosis has to cross its API as well.
        let _relay = sim.start_relay().await;
        let _daemon = sim.serve().with_relay().env("PROXY_TIMEOUT", "6s").start().await;
        join_all(cases.into_iter().enumerate().map(async |(index, (condition, stage, cause))| {
            let name = format!("case{index}");
            sim.set_condition(&name, condition).await;
            let failure = sim.pod(&name).await.try_run().await.err().unwrap();
            assert_contains(failure.message(), stage);
            assert_contains(failure.message(), cause);
        }))
        .await;
        sim.assert_nothing_left().await;
    });
}
