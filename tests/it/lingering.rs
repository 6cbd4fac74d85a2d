//! Relays that are replaced under running pods, and stay until their last has gone.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::transport::Server;
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::rig::messages::Text;
use crate::rig::{
    self, Busy, Daemon, Launch, Process, RELAY_SOCKET, Shim, Sim, Status, eventually,
};

// What a daemon and a relay of any two releases say to each other. **Never update these.**

#[derive(Message)]
struct Listing {
    #[prost(message, repeated, tag = "1")]
    sandboxes: Vec<Sandbox>,
    #[prost(string, optional, tag = "2")]
    version: Option<String>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    in_use: bool,
}

#[derive(Message)]
struct End {
    #[prost(int32, tag = "1")]
    end: i32,
    #[prost(string, tag = "2")]
    reason: String,
}

const LIST: &str = "peerpod.relay.v1.Relay/List";

async fn client(relay: &Process) -> Shim {
    Shim::grpc(relay.relay_socket().await.unwrap().to_str().unwrap()).await
}

async fn sandboxes(relay: &Process) -> Vec<String> {
    let listing = client(relay).await.call::<Listing>(LIST, ()).await.unwrap();
    listing.sandboxes.into_iter().map(|sandbox| sandbox.id).collect()
}

async fn tell_to_stop(relay: &Process) {
    relay.signal(Signal::SIGTERM);
    relay.wait_for_log("told to stop").await;
}

async fn until_readyz(daemon: &Daemon, status: u16) {
    eventually("/readyz follows", async || daemon.probe("/readyz").await == Some(status)).await;
}

fn eager_to_sweep(sim: &Sim) -> Launch {
    sim.serve().with_relay().env("SWEEP_INTERVAL", "100ms").env("SWEEP_GRACE", "1ms")
}

#[test]
fn each_new_pod_gets_the_newest_relay_and_each_old_relay_leaves_with_its_last_pod() {
    rig::run(async |sim| {
        let serve = sim.serve().with_relay();
        let mut daemon = serve.start().await;
        let mut generations: Vec<(Process, Busy)> = Vec::new();
        for generation in 0..4 {
            let relay = sim.start_relay_at_scale(10).await;
            let own = relay.relay_socket().await.unwrap();
            let has_taken_over = async || fs::canonicalize(RELAY_SOCKET).is_ok_and(|it| it == own);
            eventually("it has RELAY_SOCKET", has_taken_over).await;
            assert_eq!(fs::metadata(own).unwrap().permissions().mode() & 0o777, 0o600);
            // The oldest ones get it again and again, as from a kubelet that restarts.
            for (old, _) in &generations {
                tell_to_stop(old).await;
            }
            if generation > 1 {
                daemon.kill().await;
                daemon = serve.start().await;
            }
            let busy = Busy::start(&sim, &format!("pod{generation}")).await;
            assert_eq!(sandboxes(&relay).await, [&*busy.pod.id]);
            generations.push((relay, busy));
        }

        tell_to_stop(&generations[3].0).await;
        for index in [1, 0, 1, 0] {
            for (_, busy) in &mut generations {
                busy.assert_flowing().await;
            }
            let (mut relay, busy) = generations.remove(index);
            busy.finish().await;
            assert!(relay.wait().await.success());
        }
        sim.assert_nothing_left().await;
        assert_eq!(daemon.metrics().await.sum("peerpod_lost_sandboxes_total", &[]), 0.0);
        assert!(fs::symlink_metadata(RELAY_SOCKET).is_err());
    });
}

#[test]
fn after_sigterm_a_relay_takes_no_new_pod_and_sigint_ends_it_at_once() {
    rig::run(async |sim| {
        let mut old = sim.start_relay().await;
        let daemon = sim.serve().with_relay().start().await;
        let first = sim.pod("first").await;
        let agent = first.run().await;
        tell_to_stop(&old).await;
        until_readyz(&daemon, 503).await;
        daemon.wait_for_log("each is stopping or is of another release").await;

        let (second, new) = tokio::join!(Busy::start(&sim, "second"), async {
            eventually("its VM exists", async || sim.inventory().await.vms.len() == 2).await;
            sim.start_relay().await
        });
        assert_eq!(sandboxes(&new).await, [&*second.pod.id]);
        agent.check().await.unwrap();

        old.signal(Signal::SIGINT);
        assert!(old.wait().await.success());
        second.finish().await;
        sim.assert_nothing_left().await;
    });
}

#[test]
fn a_relay_stays_for_its_daemon_until_that_has_another_or_exits() {
    rig::run_each(&["another relay", "exit"], async |sim, &release| {
        let mut old = sim.command(&["relay", "--stay-for-daemon"]).start_relay().await;
        let mut daemon = sim.serve().with_relay().start().await;
        tell_to_stop(&old).await;
        for name in ["first", "second"] {
            Busy::start(&sim, name).await.finish().await;
            sim.assert_nothing_left().await;
        }
        until_readyz(&daemon, 200).await;

        let _new = match release {
            "exit" => {
                assert!(daemon.terminate().await.success());
                None
            }
            _ => Some(sim.start_relay().await),
        };
        assert!(old.wait().await.success());
    });
}

#[test]
fn a_relay_whose_daemon_was_removed_still_leaves_with_its_last_pod() {
    rig::run(async |sim| {
        let mut relay = sim.start_relay().await;
        let mut daemon = sim.serve().with_relay().start().await;
        let mut busy = Busy::start(&sim, "web").await;
        let unused = sim.pod("no-shim-connects").await;
        unused.create().await.unwrap();
        unused.start().await.unwrap();
        daemon.terminate().await;
        tell_to_stop(&relay).await;
        busy.assert_flowing().await;
        busy.hang_up();
        assert!(relay.wait().await.success());
    });
}

#[test]
fn with_a_record_lost_and_its_pod_on_an_older_relay_no_sweep_takes_the_vm() {
    rig::run_each(&["it answers", "it is frozen"], async |sim, &how| {
        let mut old = sim.start_relay_at_scale(10).await;
        let mut daemon = eager_to_sweep(&sim).start().await;
        let mut busy = Busy::start(&sim, "web").await;
        let _new = sim.start_relay().await;
        tell_to_stop(&old).await;
        daemon.kill().await;
        fs::remove_file(busy.pod.record()).unwrap();
        if how == "it is frozen" {
            old.signal(Signal::SIGSTOP);
        }

        let daemon = eager_to_sweep(&sim).start().await;
        // An older relay's silence is no reason to refuse pods.
        let later = Busy::start(&sim, "later").await;
        sim.let_requests_pass("vm.list", 2).await;
        assert_eq!(daemon.probe("/readyz").await, Some(200));
        assert_eq!(sim.requests("vm.delete").await.len(), 0);
        old.signal(Signal::SIGCONT);
        busy.assert_flowing().await;
        later.finish().await;

        busy.hang_up();
        busy.pod.remove_netns().await;
        sim.assert_nothing_left().await;
        assert!(old.wait().await.success());
    });
}

#[test]
fn an_older_relay_that_dies_loses_its_own_pods_and_no_others() {
    rig::run(async |sim| {
        let mut old = sim.start_relay().await;
        let _daemon = sim.serve().with_relay().start().await;
        let _agent = sim.pod("lost").await.run().await;
        let _new = sim.start_relay_at_scale(10).await;
        let mut stays = Busy::start(&sim, "stays").await;

        let socket = old.relay_socket().await.unwrap();
        old.kill().await;
        eventually("one VM is left", async || sim.inventory().await.vms.len() == 1).await;
        let _newest = sim.start_relay().await;
        eventually("the dead relay's socket is removed", async || !socket.exists()).await;
        stays.assert_flowing().await;
        stays.finish().await;
        sim.assert_nothing_left().await;
    });
}

/// Passes a call on as a `Q` and its answer back as an `A`, which drops every other field.
async fn pass<Q, A>(
    relay: Shim,
    request: http::Request<Body>,
    change: fn(A) -> A,
) -> http::Response<Body>
where
    Q: Message + Default + 'static,
    A: Message + Default + 'static,
{
    let method = request.uri().path()[1..].to_owned();
    let forward = service_fn(move |request: tonic::Request<Q>| {
        let (relay, method) = (relay.clone(), method.clone());
        async move { relay.call(&method, request.into_inner()).await.map(change).map(Into::into) }
    });
    tonic::server::Grpc::new(ProstCodec::new()).unary(forward, request).await
}

/// Makes `relay` pass for one of another release, and the newest. Returns the calls that it refuses.
async fn disguise(relay: &Process) -> Arc<Mutex<Vec<String>>> {
    fs::rename(relay.relay_socket().await.unwrap(), "/run/hidden.sock").unwrap();
    let (relay, refused) = (Shim::grpc("/run/hidden.sock").await, Arc::new(Mutex::new(Vec::new())));
    let noted = refused.clone();
    let service = service_fn(move |request: http::Request<Body>| {
        let (relay, noted) = (relay.clone(), noted.clone());
        async move {
            let other_release = |it| Listing { version: Some("99.0.0".into()), ..it };
            Ok::<_, Infallible>(match request.uri().path().rsplit('/').next().unwrap() {
                "List" => pass::<(), _>(relay, request, other_release).await,
                "Watch" => pass::<Text, End>(relay, request, |it| it).await,
                "Detach" => pass::<Text, ()>(relay, request, |it| it).await,
                other => {
                    noted.lock().push(other.to_owned());
                    Status::unimplemented("not in every release").into_http()
                }
            })
        }
    });
    let listener = UnixListener::bind(format!("{RELAY_SOCKET}.99")).unwrap();
    tokio::spawn(Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener)));
    refused
}

#[test]
fn a_relay_of_another_release_gets_no_new_pod_and_is_only_asked_to_list_watch_and_detach() {
    rig::run(async |sim| {
        let mut other = sim.start_relay_at_scale(10).await;
        let serve = sim.serve().with_relay();
        let mut daemon = serve.clone().env("WARM_VMS", 1).start().await;
        daemon.wait_for_pool(1).await;
        let warm = sim.pod("warm").await;
        let agent = warm.run().await;
        warm.create_pause(&agent).await.unwrap();
        daemon.kill().await;
        let own = sim.start_relay().await;
        let refused = disguise(&other).await;

        let daemon = serve.start().await;
        let later = Busy::start(&sim, "later").await;
        assert_eq!(sandboxes(&own).await, [&*later.pod.id]);
        agent.check().await.unwrap();
        drop(agent);
        later.finish().await;
        sim.assert_nothing_left().await;
        assert_eq!(daemon.metrics().await.sum("peerpod_lost_sandboxes_total", &[]), 0.0);
        let hidden = Shim::grpc("/run/hidden.sock").await;
        assert!(hidden.call::<Listing>(LIST, ()).await.unwrap().sandboxes.is_empty());
        assert_eq!(*refused.lock(), [""; 0]);
        assert!(other.terminate().await.success());
    });
}
