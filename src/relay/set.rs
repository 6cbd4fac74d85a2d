//! This node's separate relays: the current one, and those that still hold pods.
//!
//! New pods go to the newest relay of the daemon's own release. Any other release is asked only which
//! sandboxes it holds, to watch one and to detach one. A relay that does not answer proves nothing,
//! and one whose socket refuses the connection is gone.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::attachment::{Attachment, End, SetupState, Status};
use super::error::{AttachError, Error};
use super::names;
use super::remote::{Listing, Pin, Remote};
use super::survey::{Summary, Survey, VERSION};
use crate::clock;
use crate::pod::SandboxId;
use crate::proto::relay::list_response::Phase;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Set {
    /// `RELAY_SOCKET`.
    shared: PathBuf,
    /// As last seen, kept for their connections.
    relays: Mutex<Vec<Remote>>,
    /// So that a stuck relay holds up no call about another relay's sandbox.
    routes: Mutex<HashMap<SandboxId, Route>>,
    /// On the current relay.
    pin: Mutex<Option<Pin>>,
}

/// The relay that holds a sandbox.
#[derive(Clone)]
struct Route {
    relay: Remote,
    is_own_release: bool,
}

/// A relay that is not gone, and what it said.
type Answer = (Remote, Result<Listing, Error>);

impl Set {
    pub fn new(shared: PathBuf) -> Self {
        let (relays, routes, pin) = Default::default();
        Self { shared, relays, routes, pin }
    }

    /// A relay that is starting or restarting is waited for, as part of the guest's time.
    pub async fn attach(&self, attachment: Attachment) -> Result<(), AttachError> {
        let (id, began) = (&attachment.id, Instant::now());
        let attempt = || async {
            // In whole seconds, so that a first attempt names the operator's own time limit.
            let spent = Duration::from_secs(began.elapsed().as_secs());
            let dial_timeout = attachment.dial_timeout.saturating_sub(spent);
            let relay = Box::pin(self.current()).await?;
            let route = Route { relay: relay.clone(), is_own_release: true };
            let earlier = self.routes.lock().insert(id.clone(), route);
            if let Some(earlier) = earlier.filter(|it| it.relay.socket != relay.socket) {
                // If it does not answer now, the sandbox is detached there later as a stray.
                let _ = Box::pin(earlier.relay.detach(id)).await;
            }
            relay.attach(Attachment { dial_timeout, ..attachment.clone() }).await
        };
        let has_time = || began.elapsed() + clock::scaled(RETRY_PAUSE) < attachment.dial_timeout;
        attempt.retry(steadily()).when(|it| matches!(it, AttachError::Relay(_)) && has_time()).await
    }

    pub async fn detach(&self, id: &SandboxId) -> Result<(), Error> {
        let route = self.routes.lock().remove(id);
        let relays = route.map_or_else(|| self.find(), |route| Ok(vec![route.relay]))?;
        join_all(relays.iter().map(|relay| relay.detach(id))).await.into_iter().collect()
    }

    pub async fn list(&self) -> Result<Vec<Status>, Error> {
        let mut all = Vec::new();
        for (_, listing) in self.ask_all().await? {
            all.extend(listing?.sandboxes);
        }
        Ok(all)
    }

    /// The relay for new pods. It asks no further than it must, since an older one may be stuck.
    pub async fn current(&self) -> Result<Remote, Error> {
        let mut answers = Vec::new();
        for relay in self.find()? {
            let Some(listing) = relay.list().await.transpose() else { continue };
            let is_best = phase_if_own(&listing) == Some(Phase::Serving);
            answers.push((relay, listing));
            if is_best {
                break;
            }
        }
        self.choose(&answers).await
    }

    pub async fn survey(&self) -> Survey {
        let answers = match self.ask_all().await {
            Ok(answers) => answers,
            Err(error) => return Survey { problem: Some(error), relays: Vec::new() },
        };
        let current = self.choose(&answers).await;
        let summarise = |(relay, listing): Answer| {
            let (version, sandboxes) = listing.ok().map(|it| (it.version, it.sandboxes)).unzip();
            Summary {
                name: relay.socket.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                version: version.flatten(),
                is_current: current.as_ref().is_ok_and(|it| it.socket == relay.socket),
                sandboxes,
            }
        };
        let relays = answers.into_iter().map(summarise).collect();
        Survey { problem: current.err(), relays }
    }

    pub async fn diagnose(&self, id: &SandboxId) -> Option<String> {
        let route = self.routes.lock().get(id).cloned();
        route.filter(|it| it.is_own_release)?.relay.diagnose(id).await
    }

    pub async fn setup_state(&self, id: &SandboxId) -> Option<SetupState> {
        self.route(id).await.ok()?.filter(|it| it.is_own_release)?.relay.setup_state(id).await
    }

    pub async fn setup_settled(&self, id: &SandboxId) -> Option<SetupState> {
        let attempt = || async {
            match self.route(id).await?.filter(|it| it.is_own_release) {
                Some(route) => route.relay.setup_settled(id).await,
                None => Ok(None),
            }
        };
        until_answered(attempt).await
    }

    pub async fn ended(&self, id: &SandboxId) -> End {
        let attempt = || async {
            let Some(route) = self.route(id).await? else { return Ok(End::Unknown) };
            let end = route.relay.ended(id).await;
            // A sandbox never moves, so the other relays have no say once its own is gone. With no
            // socket in sight, it may be the directory that has gone.
            if end.is_err() && names::is_gone(&route.relay.socket).await && self.find().is_ok() {
                return Ok(End::Unknown);
            }
            end
        };
        until_answered(attempt).await
    }

    /// `None` is proof that no relay holds the sandbox.
    async fn route(&self, id: &SandboxId) -> Result<Option<Route>, Error> {
        if let Some(route) = self.routes.lock().get(id) {
            return Ok(Some(route.clone()));
        }
        let mut outcome = Ok(None);
        // Boxed, so that a sandbox's task does not keep the memory for this all its life.
        for (relay, listing) in Box::pin(self.ask_all()).await? {
            match listing {
                Ok(listing) if listing.sandboxes.iter().any(|it| it.id == *id) => {
                    let route = Route { relay, is_own_release: is_own_release(&listing) };
                    self.routes.lock().insert(id.clone(), route.clone());
                    return Ok(Some(route));
                }
                Ok(_) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Picks the current relay and pins it, which lets the former one go.
    async fn choose(&self, answers: &[Answer]) -> Result<Remote, Error> {
        let newest = |phase| answers.iter().find(|(_, it)| phase_if_own(it) == Some(phase));
        let Some((relay, _)) = newest(Phase::Serving).or_else(|| newest(Phase::Staying)) else {
            return Err(match answers.first() {
                None => self.silent("nothing listens there"),
                Some((_, Err(error))) => error.clone(),
                Some((_, Ok(_))) => Error::NoCurrent { socket: self.shared.clone() },
            });
        };
        if !self.pin.lock().as_mut().is_some_and(|pin| pin.is_on(relay)) {
            let pin = relay.pin().await?;
            *self.pin.lock() = Some(pin);
            tracing::info!(parent: None, "new pods go to the relay at {}", relay.socket.display());
        }
        Ok(relay.clone())
    }

    async fn ask_all(&self) -> Result<Vec<Answer>, Error> {
        let ask = |relay: Remote| async move {
            let listing = relay.list().await.transpose()?;
            Some((relay, listing))
        };
        Ok(join_all(self.find()?.into_iter().map(ask)).await.into_iter().flatten().collect())
    }

    /// The newest first. Finding none is a failure: a wrong mount would hide them all.
    fn find(&self) -> Result<Vec<Remote>, Error> {
        let sockets = names::all(&self.shared).map_err(|error| self.silent(error))?;
        let mut relays = self.relays.lock();
        let relay_at = |socket: PathBuf| {
            let known = relays.iter().find(|relay| *relay.socket == *socket);
            known.cloned().unwrap_or_else(|| Remote::new(socket))
        };
        *relays = sockets.into_iter().map(relay_at).collect();
        if relays.is_empty() {
            return Err(self.silent("there is no such socket"));
        }
        Ok(relays.clone())
    }

    fn silent(&self, cause: impl ToString) -> Error {
        Error::Silent { socket: self.shared.clone(), cause: cause.to_string() }
    }
}

fn is_own_release(listing: &Listing) -> bool {
    listing.version.as_deref() == Some(VERSION)
}

fn phase_if_own(listing: &Result<Listing, Error>) -> Option<Phase> {
    listing.as_ref().ok().filter(|it| is_own_release(it)).map(|it| it.phase)
}

fn steadily() -> ConstantBuilder {
    ConstantBuilder::new().with_delay(clock::scaled(RETRY_PAUSE)).without_max_times()
}

async fn until_answered<T, F: Future<Output = Result<T, Error>>>(attempt: impl FnMut() -> F) -> T {
    match attempt.retry(steadily()).await {
        Ok(answer) => answer,
        // The retries have no end.
        Err(_) => std::future::pending().await,
    }
}
