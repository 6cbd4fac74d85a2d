//! What runs on the pod's address: a web server, an echo server, and a client on request.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::sim::net::netns::Netns;

const HTTP_PORT: u16 = 80;
const ECHO_PORT: u16 = 7;
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Listens at once, and serves while the future is polled.
pub fn start(
    pod: &Netns,
    pod_name: Arc<Mutex<String>>,
    vm: String,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let (http, echo) = (listen(pod, HTTP_PORT)?, listen(pod, ECHO_PORT)?);
    let greeting = move || format!("Hello from {} on {vm}\n", pod_name.lock());
    Ok(async move {
        let mut clients = JoinSet::new();
        loop {
            tokio::select! {
                client = http.accept() => drop(clients.spawn(greet(client?.0, greeting()))),
                client = echo.accept() => drop(clients.spawn(repeat(client?.0))),
                Some(_) = clients.join_next() => {}
            }
        }
    })
}

/// Listens on every address of a namespace.
pub fn listen(netns: &Netns, port: u16) -> Result<TcpListener> {
    let socket = netns.enter(|| Ok(TcpSocket::new_v4()?))?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::UNSPECIFIED, port).into())?;
    Ok(socket.listen(128)?)
}

async fn greet(mut stream: TcpStream, greeting: String) -> std::io::Result<()> {
    let mut lines = BufReader::new(&mut stream).lines();
    while (lines.next_line().await?).is_some_and(|line| !line.is_empty()) {}
    let length = greeting.len();
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
    stream.write_all((head + &greeting).as_bytes()).await
}

async fn repeat(mut stream: TcpStream) -> std::io::Result<()> {
    let (mut from, mut to) = stream.split();
    tokio::io::copy(&mut from, &mut to).await.map(drop)
}

/// Connects from the pod, sends `request`, and reads until the other side closes.
pub async fn exchange(pod: &Netns, to: SocketAddr, request: &[u8]) -> Result<Vec<u8>> {
    let socket = pod.enter(|| Ok(TcpSocket::new_v4()?))?;
    let exchange = async {
        let (mut from, mut to) = socket.connect(to).await?.into_split();
        let mut reply = Vec::new();
        // Dropping the writing half closes it.
        let send = async move { to.write_all(request).await };
        tokio::try_join!(send, from.read_to_end(&mut reply))?;
        anyhow::Ok(reply)
    };
    let outcome = tokio::time::timeout(TIME_LIMIT, exchange).await;
    (outcome.unwrap_or_else(|late| Err(late.into())))
        .with_context(|| format!("the pod cannot talk to {to}"))
}
