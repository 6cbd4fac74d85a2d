//! Agent calls through the daemon, from a client that does little more than write and read.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use prost::Message;
use serde_json::json;

use crate::Figures;
use crate::contender::Contender;
use crate::rig::Sim;
use crate::stats::{figures, percentile};

const HEADER: usize = 10;

#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    service: String,
    #[prost(string, tag = "2")]
    method: String,
    #[prost(bytes, tag = "3")]
    payload: Vec<u8>,
}

#[derive(Message)]
struct ReadStream {
    #[prost(uint32, tag = "3")]
    len: u32,
}

#[derive(Message)]
struct Response {
    #[prost(bytes = "bytes", tag = "2")]
    payload: bytes::Bytes,
}

/// Makes the same call again and again, one at a time.
struct Caller<S> {
    stream: BufReader<S>,
    frame: Vec<u8>,
    id: u32,
}

impl<S: Read + Write> Caller<S> {
    fn new(stream: S, service: &str, method: &str, payload: impl Message) -> Self {
        let request = Request {
            service: service.into(),
            method: method.into(),
            payload: payload.encode_to_vec(),
        };
        let length = request.encoded_len() as u32;
        let frame =
            [&length.to_be_bytes()[..], &[0, 0, 0, 0, 1, 0], &request.encode_to_vec()].concat();
        Self { stream: BufReader::with_capacity(64 << 10, stream), frame, id: 1 }
    }

    /// Returns the size of the answer's payload. An error has none.
    fn call(&mut self) -> usize {
        self.frame[4..8].copy_from_slice(&self.id.to_be_bytes());
        self.id += 2;
        self.stream.get_mut().write_all(&self.frame).unwrap();
        let mut header = [0; HEADER];
        self.stream.read_exact(&mut header).unwrap();
        let mut body = vec![0; u32::from_be_bytes(*header.first_chunk().unwrap()) as usize];
        self.stream.read_exact(&mut body).unwrap();
        Response::decode(bytes::Bytes::from(body)).unwrap().payload.len()
    }

    /// The microseconds of each of a thousand calls.
    fn time(&mut self) -> impl Iterator<Item = f64> {
        (0..1000).map(|_| {
            let began = Instant::now();
            assert!(self.call() > 0, "the call failed");
            began.elapsed().as_secs_f64() * 1e6
        })
    }
}

/// Starts a pod on a VM that boots at once, and connects to its agent socket.
async fn agent_socket(sim: &Sim) -> UnixStream {
    let pod = sim.pod("relayed").await;
    let socket = pod.create().await.unwrap();
    pod.start().await.unwrap();
    UnixStream::connect(socket).unwrap()
}

async fn boot_at_once(sim: &Sim) {
    sim.scenario(json!({"timing": {"nic": 0, "create": [0, 0], "guest": 0}})).await;
}

/// The baseline is the same call, straight to the forwarder of a VM that has TLS off. What the
/// relay adds therefore includes encryption at both ends, for either daemon.
pub async fn latency(sim: &Sim, contender: &Contender) -> Figures {
    boot_at_once(sim).await;
    let _deployment = contender.deploy(sim).await;
    let mut relayed = Caller::new(agent_socket(sim).await, "grpc.Health", "Check", ());

    sim.set_image(json!({"disable_tls": true})).await;
    let plain = sim.serve().program(&contender.ours).node("plain");
    let plain = plain.arg("--disable-tls").start().await;
    let pod = sim.pod("direct").await.on(&plain);
    let _agent = pod.run().await;
    let stream = TcpStream::connect((pod.vm().await.private_ip.unwrap(), 15150)).unwrap();
    stream.set_nodelay(true).unwrap();
    let mut direct = Caller::new(stream, "grpc.Health", "Check", ());

    // In turns, so that whatever else the machine does falls on both.
    let (mut through, mut straight) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        through.extend(relayed.time());
        straight.extend(direct.time());
    }
    figures([("added", percentile(through, 50) - percentile(straight, 50))])
}

pub async fn throughput(sim: &Sim, contender: &Contender) -> Figures {
    const READ: u32 = 32 << 10;
    const MIB: u32 = 1024;
    boot_at_once(sim).await;
    let deployment = contender.deploy(sim).await;
    let read = ReadStream { len: READ };
    let mut reader = Caller::new(agent_socket(sim).await, "grpc.AgentService", "ReadStderr", read);
    for _ in 0..(MIB << 20) / READ {
        assert!(reader.call() > READ as usize, "the read failed");
    }
    figures([("rate", f64::from(MIB) / deployment.cpu_seconds().await)])
}
