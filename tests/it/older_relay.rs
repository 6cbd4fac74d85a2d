//! Today's `serve` with the oldest relay that it must support.
//!
//! No older binary is at hand, so a filter stands between `serve` and today's relay and lets through
//! only what the first release of the API had. **Never update the messages below.**

use std::convert::Infallible;

use prost::Message;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::transport::Server;
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::rig::messages::Text;
use crate::rig::volumes::{cloud_volumes, pod_with_disk};
use crate::rig::{self, RELAY_SOCKET, Shim, Status, assert_contains, eventually};

const FILTER: &str = "/run/peerpod/older.sock";

#[derive(Message)]
struct Attach {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    pod_namespace: String,
    #[prost(string, tag = "3")]
    pod_name: String,
    #[prost(bytes, tag = "4")]
    agent_socket: Vec<u8>,
    #[prost(string, tag = "5")]
    forwarder: String,
    #[prost(message, tag = "6")]
    tls: Option<Tls>,
    #[prost(message, repeated, tag = "7")]
    volumes: Vec<Volume>,
    #[prost(uint64, tag = "8")]
    patience_ms: u64,
}

#[derive(Message)]
struct Tls {
    #[prost(string, tag = "1")]
    server_name: String,
    #[prost(string, optional, tag = "2")]
    ca_of_this_vm: Option<String>,
    #[prost(string, optional, tag = "3")]
    shared_ca: Option<String>,
    #[prost(bool, optional, tag = "4")]
    anyone: Option<bool>,
    #[prost(message, tag = "5")]
    identity: Option<Identity>,
    #[prost(bool, tag = "6")]
    tls13_only: bool,
    #[prost(string, repeated, tag = "7")]
    cipher_suites: Vec<String>,
}

#[derive(Message)]
struct Identity {
    #[prost(string, tag = "1")]
    certificate: String,
    #[prost(string, tag = "2")]
    key: String,
}

#[derive(Message)]
struct Volume {
    #[prost(uint32, tag = "1")]
    lun: u32,
    #[prost(string, tag = "2")]
    target_path: String,
    #[prost(string, tag = "3")]
    disk_id: String,
    #[prost(string, tag = "4")]
    fs_type: String,
    #[prost(string, optional, tag = "5")]
    encrypt_type: Option<String>,
    #[prost(string, optional, tag = "6")]
    key_id: Option<String>,
}

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    sandboxes: Vec<Sandbox>,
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

/// Passes a call on as a `Q` and its answer back as an `A`, which drops every other field.
async fn pass<Q, A>(relay: Shim, request: http::Request<Body>) -> http::Response<Body>
where
    Q: Message + Default + 'static,
    A: Message + Default + 'static,
{
    let method = request.uri().path()[1..].to_owned();
    let forward = service_fn(move |request: tonic::Request<Q>| {
        let (relay, method) = (relay.clone(), method.clone());
        async move { relay.call::<A>(&method, request.into_inner()).await.map(tonic::Response::new) }
    });
    tonic::server::Grpc::new(ProstCodec::new()).unary(forward, request).await
}

async fn filter(
    relay: Shim,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    Ok(match request.uri().path() {
        "/peerpod.relay.v1.Relay/Attach" => pass::<Attach, Text>(relay, request).await,
        "/peerpod.relay.v1.Relay/Detach" => pass::<Text, ()>(relay, request).await,
        "/peerpod.relay.v1.Relay/List" => pass::<(), Sandboxes>(relay, request).await,
        "/peerpod.relay.v1.Relay/Watch" => pass::<Text, End>(relay, request).await,
        _ => Status::unimplemented("not in the first release").into_http(),
    })
}

#[test]
fn a_pods_whole_life_needs_only_the_first_api() {
    rig::run(async |sim| {
        let relay_process = sim.start_relay().await;
        let relay = Shim::grpc(RELAY_SOCKET).await;
        let incoming = UnixListenerStream::new(UnixListener::bind(FILTER).unwrap());
        let target = relay.clone();
        let service = service_fn(move |request| filter(target.clone(), request));
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        let list = async || {
            let listed = relay.call::<Sandboxes>("peerpod.relay.v1.Relay/List", ()).await;
            listed.unwrap().sandboxes
        };

        let serve = sim.serve().env("RELAY_SOCKET", FILTER).env("WARM_VMS", 1);
        let mut daemon = serve.start().await;
        daemon.wait_for_log("the relay is too old for a pool").await;
        let (pod, mount, disk_id) = pod_with_disk(&sim, "db").await;
        let agent = pod.run().await;
        daemon.kill().await;
        let _daemon = serve.start().await;

        let volumes = cloud_volumes(&pod, &agent, &[("/data", &mount)]).await;
        assert_eq!(volumes["vol-0"]["disk_id"], disk_id);
        assert!(matches!(&list().await[..], [Sandbox { id, in_use: true }] if *id == pod.id));
        sim.reset_connections(&pod.vm().await.name).await;
        relay_process.wait_for_log("reconnected").await;
        assert_contains(&relay_process.log(), "default/db");

        drop(agent);
        sim.assert_nothing_left().await;
        eventually("the relay has forgotten it", async || list().await.is_empty()).await;
        assert_eq!(sim.requests("vm.put").await.len(), 1);
    });
}
