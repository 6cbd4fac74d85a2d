//! The HTTP endpoints for kubelet and Prometheus.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use axum::serve::Listener;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use tokio::net::{TcpListener, TcpSocket, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{Options, metrics};
use crate::{clock, socket};

const MOST_CONNECTIONS: usize = 32;
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);

/// What the probes report.
#[derive(Clone)]
pub struct Health(Arc<Mutex<Report>>);

struct Report {
    started: bool,
    unready: Option<String>,
}

impl Default for Health {
    fn default() -> Self {
        let unready = Some("starting".to_owned());
        Self(Arc::new(Mutex::new(Report { started: false, unready })))
    }
}

impl Health {
    pub fn set_ready(&self) {
        self.set(None);
    }

    /// The daemon has started and must be left running, but takes no new pods.
    pub fn set_unready(&self, why: impl Into<String>) {
        self.set(Some(why.into()));
    }

    pub fn is_ready(&self) -> bool {
        self.0.lock().unready.is_none()
    }

    fn set(&self, unready: Option<String>) {
        metrics().ready.set(unready.is_none().into());
        *self.0.lock() = Report { started: true, unready };
    }

    fn answer(&self, passes: impl Fn(&Report) -> bool) -> (StatusCode, String) {
        let report = self.0.lock();
        if passes(&report) {
            (StatusCode::OK, "ok\n".to_owned())
        } else {
            let why = report.unready.as_deref().unwrap_or_default();
            (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"))
        }
    }
}

/// A name, and what serves under it for as long as it is polled.
type Server = (&'static str, BoxFuture<'static, io::Result<()>>);

/// The servers of the probes and the metrics.
pub fn listen(options: &Options, health: &Health) -> io::Result<Vec<Server>> {
    let probes = Router::new()
        .route("/startup", get(async |State::<Health>(h)| h.answer(|r| r.started)))
        .route("/readyz", get(async |State::<Health>(h)| h.answer(|r| r.unready.is_none())))
        .route("/healthz", get(async || "ok\n"))
        .with_state(health.clone());
    let scrape = async || {
        let text = metrics().encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
    };

    let mut listeners = Vec::new();
    if let Some(path) = &options.probe_socket {
        let listener = socket::bind(path).map_err(|error| {
            let fix = "set PROBE_SOCKET to a path in a writable directory";
            io::Error::new(
                error.kind(),
                format!("cannot listen on {}: {error}; {fix}", path.display()),
            )
        })?;
        let server = axum::serve(listener, probes.clone()).into_future();
        listeners.push(("probe_socket", server.boxed()));
    }
    let probe_address = (Ipv4Addr::LOCALHOST, options.probe_port).into();
    let metrics = Router::new().route("/metrics", get(scrape));
    listeners.push(("probe_port", serve_port("probes", probe_address, probes).boxed()));
    listeners.push(("metrics_port", serve_port("metrics", options.metrics_addr, metrics).boxed()));
    Ok(listeners)
}

/// During a rollout the old daemon has the port too. Ours shares it; one that does not is outwaited.
async fn serve_port(what: &'static str, address: SocketAddr, router: Router) -> io::Result<()> {
    let mut warned = false;
    let listener = loop {
        match bind_shared(address) {
            Ok(listener) => break listener,
            Err(error) if !std::mem::replace(&mut warned, true) => {
                warn!(
                    "cannot listen for {what} on {address}: {error}; trying until the port is free"
                );
            }
            Err(_) => {}
        }
        clock::sleep(Duration::from_secs(1)).await;
    };
    info!("{what} on http://{}", listener.local_addr()?);
    serve_briefly(listener, router).await
}

/// Any pod can reach the metrics port, so its callers get few descriptors, and not for long.
async fn serve_briefly(mut listener: TcpListener, router: Router) -> io::Result<()> {
    let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        // axum's `accept` outlasts errors.
        let (stream, _) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(router.clone());
        let exchange =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = timeout(clock::limit(CONNECTION_LIMIT), exchange).await;
            drop(slot);
        });
    }
    Ok(())
}

fn bind_shared(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // With port 0, sharing could hand out a port that another daemon already has.
    socket.set_reuseport(address.port() != 0)?;
    socket.bind(address)?;
    socket.listen(128)
}

/// Asks the daemon behind `socket` for one probe. The inner error is its reason for failing it.
pub async fn ask(socket: &Path, probe: &str) -> anyhow::Result<Result<(), String>> {
    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let (mut client, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = http::Request::get(format!("/{probe}")).body(String::new())?;
    let answer = client.send_request(request).await?;
    if answer.status().is_success() {
        return Ok(Ok(()));
    }
    let reason = answer.collect().await?.to_bytes();
    Ok(Err(String::from_utf8_lossy(&reason).trim().to_owned()))
}
