//! The daemon's one way to its relays, wherever they run.

use std::path::PathBuf;
use std::sync::Arc;

use super::attachment::{Attachment, End, SetupState, Status};
use super::error::{AttachError, Error};
use super::local::Local;
use super::set::Set;
use super::survey::{Summary, Survey, VERSION};
use crate::pod::SandboxId;

/// A call about a sandbox goes to the relay that holds it.
#[derive(Clone)]
pub struct Relay(Place);

#[derive(Clone)]
enum Place {
    InProcess(Local),
    Separate(Arc<Set>),
}

impl Relay {
    pub fn in_process() -> Self {
        Self(Place::InProcess(Local::default()))
    }

    /// The relays that have `socket` as their `RELAY_SOCKET`, now or later.
    pub fn at(socket: impl Into<PathBuf>) -> Self {
        Self(Place::Separate(Arc::new(Set::new(socket.into()))))
    }

    /// Dials the forwarder until its agent answers, then binds the agent socket. Dropping the
    /// future abandons the attempt. It replaces any earlier attachment of the sandbox.
    pub async fn attach(&self, attachment: Attachment) -> Result<(), AttachError> {
        match &self.0 {
            Place::InProcess(local) => local.attach(attachment).await,
            Place::Separate(set) => Box::pin(set.attach(attachment)).await,
        }
    }

    /// Closes the sandbox's connections, removes its agent socket and forgets it, if it is known.
    pub async fn detach(&self, id: &SandboxId) -> Result<(), Error> {
        match &self.0 {
            Place::InProcess(local) => local.detach(id).await,
            Place::Separate(set) => Box::pin(set.detach(id)).await?,
        }
        Ok(())
    }

    /// The sandboxes of every relay. It fails if any relay does not answer, since a sandbox that is
    /// missing from the list counts as unused.
    pub async fn list(&self) -> Result<Vec<Status>, Error> {
        match &self.0 {
            Place::InProcess(local) => Ok(local.list()),
            Place::Separate(set) => set.list().await,
        }
    }

    /// Succeeds if a relay takes new pods.
    pub async fn check(&self) -> Result<(), Error> {
        match &self.0 {
            Place::InProcess(_) => Ok(()),
            Place::Separate(set) => set.current().await.map(drop),
        }
    }

    /// [`check`](Self::check), with what every relay holds. Call it regularly: it is also how the
    /// daemon moves on to a newer relay, and lets the former one go.
    pub async fn survey(&self) -> Survey {
        match &self.0 {
            Place::InProcess(local) => {
                let only = Summary {
                    name: "in-process".to_owned(),
                    version: Some(VERSION.to_owned()),
                    is_current: true,
                    sandboxes: Some(local.list()),
                };
                Survey { problem: None, relays: vec![only] }
            }
            Place::Separate(set) => set.survey().await,
        }
    }

    /// How far an [`attach`](Self::attach) that is under way has got, and the likely cause.
    pub async fn diagnose(&self, id: &SandboxId) -> Option<String> {
        match &self.0 {
            Place::InProcess(local) => local.diagnose(id),
            Place::Separate(set) => Box::pin(set.diagnose(id)).await,
        }
    }

    /// `None` if the sandbox has no steps, or its relay does not answer or is of another release.
    pub async fn setup_state(&self, id: &SandboxId) -> Option<SetupState> {
        match &self.0 {
            Place::InProcess(local) => local.setup_state(id, false).await,
            Place::Separate(set) => set.setup_state(id).await,
        }
    }

    /// Waits until the steps are settled or the sandbox has ended, however long its relay is unreachable.
    pub async fn setup_settled(&self, id: &SandboxId) -> Option<SetupState> {
        match &self.0 {
            Place::InProcess(local) => local.setup_state(id, true).await,
            Place::Separate(set) => set.setup_settled(id).await,
        }
    }

    /// Waits for proof that the sandbox has ended, however long its relay is unreachable.
    pub async fn ended(&self, id: &SandboxId) -> End {
        match &self.0 {
            Place::InProcess(local) => local.ended(id).await,
            Place::Separate(set) => set.ended(id).await,
        }
    }
}
