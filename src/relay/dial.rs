//! Reaches a forwarder soon after it starts to listen.
//!
//! A booting VM drops SYNs, and the kernel doubles its wait after each: one patient `connect` would
//! notice the guest many seconds late. So a fresh attempt starts at every tick, and the last few are
//! kept in case the path is merely long.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time;

use super::budget::{Budget, Metered};
use super::calls::{CHECK, HEALTH};
use super::diagnosis::{Obstacle, Progress};
use super::error::AttachError;
use super::read_ahead::ReadAhead;
use super::tls;
use super::window::WithinWindow;
use crate::clock;
use crate::pod::ClientTls;
use crate::printable::shorten;
use crate::ttrpc::{CallError, Client, Connection};

/// On average the guest waits half of this. Each tick costs a socket.
const TICK: Duration = Duration::from_millis(200);
const SHORTEST_TICK: Duration = Duration::from_millis(20);
const OPEN_ATTEMPTS: usize = 5;

/// For the handshake and the first answer. The forwarder dials its agent on the first call.
const GREETING_LIMIT: Duration = Duration::from_secs(10);

/// Handshakes cost both ends real work, and a refusal seldom mends itself.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// The kernel gives the connection up after this long without an acknowledgement. It is long enough
/// for retransmission to ride out a 10 s cut, and short enough that we can still answer the Go
/// shim's health check within its 30 s.
pub const SILENCE: Duration = Duration::from_secs(20);

/// How much of a guest's error is passed on.
const MAX_COMPLAINT: usize = 500;

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Transport for S {}

/// A connection on which the agent has answered.
pub struct Link {
    pub connection: Connection<Box<dyn Transport>>,
    pub next_stream: u32,
    pub budget: Budget,
}

/// Dials a forwarder from this process until its agent answers, and hangs up.
pub async fn greet(
    forwarder: SocketAddr,
    alternative: Option<SocketAddr>,
    tls: Option<&ClientTls>,
    dial_timeout: Duration,
) -> Result<(), AttachError> {
    first(forwarder, alternative, tls, dial_timeout, &Progress::default()).await.map(drop)
}

/// Dials a guest for the first time, and says what may be wrong if it does not answer.
pub async fn first(
    forwarder: SocketAddr,
    alternative: Option<SocketAddr>,
    tls: Option<&ClientTls>,
    dial_timeout: Duration,
    progress: &Progress,
) -> Result<(Dialler, Link), AttachError> {
    let dialler = Dialler::new(forwarder, alternative, tls)
        .map_err(|error| AttachError::Failed(format!("cannot set up TLS: {error}")))?;
    let link = dialler.dial(dial_timeout, progress).await.map_err(|obstacle| {
        let or = alternative.map(|address| format!(" and {address}")).unwrap_or_default();
        AttachError::NoAnswer(format!(
            "the guest at {forwarder}{or} did not answer within {dial_timeout:.0?}: {}",
            obstacle.explain()
        ))
    })?;
    Ok((dialler, link))
}

pub struct Dialler {
    forwarder: SocketAddr,
    alternative: Option<SocketAddr>,
    tls: Option<tls::Connector>,
    budget: Budget,
}

impl Dialler {
    fn new(
        forwarder: SocketAddr,
        alternative: Option<SocketAddr>,
        tls: Option<&ClientTls>,
    ) -> Result<Self, tls::Error> {
        Ok(Self {
            forwarder,
            alternative,
            tls: tls.map(tls::Connector::new).transpose()?,
            budget: Budget::new(),
        })
    }

    /// Keeps trying until the agent answers a health check, or `dial_timeout` runs out.
    pub async fn dial(
        &self,
        dial_timeout: Duration,
        progress: &Progress,
    ) -> Result<Link, Obstacle> {
        // Each on its own, so that a stranger at one address cannot keep us from the other.
        let addresses = [self.forwarder].into_iter().chain(self.alternative);
        let attempts = select_all(addresses.map(|address| self.dial_at(address, progress).boxed()));
        let outcome = time::timeout(dial_timeout, attempts).await;
        outcome.map(|(link, ..)| link).map_err(|_| progress.verdict())
    }

    async fn dial_at(&self, address: SocketAddr, progress: &Progress) -> Link {
        let mut connects = Connects::new(address);
        loop {
            let stream = poll_fn(|cx| connects.poll(cx, progress)).await;
            connects.open.clear();
            let greeting = self.greet(stream, progress);
            match time::timeout(clock::limit(GREETING_LIMIT), greeting).await {
                Ok(Ok(link)) => return link,
                Ok(Err(obstacle @ Obstacle::TlsRefused(_))) => {
                    progress.note(obstacle);
                    clock::sleep(PAUSE_AFTER_REFUSAL).await;
                }
                Ok(Err(obstacle)) => progress.note(obstacle),
                Err(_) => progress.time_out(),
            }
        }
    }

    async fn greet(&self, stream: TcpStream, progress: &Progress) -> Result<Link, Obstacle> {
        configure(&stream).map_err(|error| Obstacle::Local(error.to_string()))?;
        let (reader, writer) = stream.into_split();
        let reader = Metered::new(reader, self.budget.clone());
        let writer = WithinWindow::new(writer);
        let transport: Box<dyn Transport> = match &self.tls {
            Some(tls) => {
                progress.begin(Obstacle::TlsRefused("the handshake stalled".into()));
                let stream = tokio::io::join(ReadAhead::new(reader), writer);
                Box::new(tls.connect(stream).await.map_err(tls_refused)?)
            }
            None => Box::new(tokio::io::join(reader, writer)),
        };

        progress.begin(Obstacle::AgentSilent("no answer to Health.Check".into()));
        let mut client = Client::new(transport);
        match client.call(HEALTH, CHECK, Bytes::new()).await {
            Ok(_) => {
                let (connection, next_stream) = client.into_parts();
                Ok(Link { connection, next_stream, budget: self.budget.clone() })
            }
            // Under TLS 1.3 the server judges our certificate after our handshake has finished.
            Err(CallError::Connection(error)) if is_tls(&error) => Err(tls_refused(error)),
            Err(error) => Err(Obstacle::AgentSilent(shorten(
                &format!("Health.Check failed: {error}"),
                MAX_COMPLAINT,
            ))),
        }
    }
}

fn tls_refused(error: io::Error) -> Obstacle {
    Obstacle::TlsRefused(error.to_string())
}

fn is_tls(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

fn configure(stream: &TcpStream) -> io::Result<()> {
    let silence = clock::limit(SILENCE);
    // The kernel counts keep-alive times in whole seconds.
    let probe = (silence / 4).max(Duration::from_secs(1));
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    socket.set_tcp_user_timeout(Some(silence))
}

/// Overlapping TCP connection attempts, oldest first.
struct Connects {
    forwarder: SocketAddr,
    ticks: time::Interval,
    open: VecDeque<BoxFuture<'static, io::Result<TcpStream>>>,
}

impl Connects {
    fn new(forwarder: SocketAddr) -> Self {
        let ticks = clock::shared_ticks(clock::scaled(TICK).max(SHORTEST_TICK));
        Self { forwarder, ticks, open: VecDeque::new() }
    }

    fn poll(&mut self, cx: &mut Context<'_>, progress: &Progress) -> Poll<TcpStream> {
        loop {
            let mut connected = None;
            self.open.retain_mut(|attempt| {
                match attempt.poll_unpin(cx) {
                    Poll::Pending => return true,
                    Poll::Ready(Ok(stream)) => connected = Some(stream),
                    Poll::Ready(Err(error)) => progress.note(Obstacle::of_connect(error)),
                }
                false
            });
            if let Some(stream) = connected {
                return Poll::Ready(stream);
            }
            std::task::ready!(self.ticks.poll_tick(cx));
            if self.open.len() == OPEN_ATTEMPTS {
                self.open.pop_front();
            }
            self.open.push_back(TcpStream::connect(self.forwarder).boxed());
        }
    }
}
