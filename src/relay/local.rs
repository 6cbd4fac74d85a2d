//! The sandboxes that this process relays for, each with a task of its own.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::task;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::attachment::{Attachment, End, SetupState, Status};
use super::diagnosis::Progress;
use super::error::AttachError;
use super::session::{Session, State};
use super::setup::Editor;
use crate::pod::SandboxId;

#[derive(Clone, Default)]
pub struct Local(Arc<Mutex<HashMap<SandboxId, Entry>>>);

/// It stays after its session has ended, so that a `serve` that was away can learn why.
struct Entry {
    state: watch::Receiver<State>,
    setup: watch::Receiver<Option<SetupState>>,
    task: AbortOnDropHandle<()>,
}

impl Local {
    pub async fn attach(&self, mut attachment: Attachment) -> Result<(), AttachError> {
        let id = attachment.id.clone();
        self.detach(&id).await;

        // At the highest level, so that no filter strips a line of its sandbox and pod.
        let span =
            tracing::error_span!(parent: None, "relay", sandbox = %id, pod = %attachment.pod);
        let progress = Progress::default();
        let (report, state) = watch::channel(State::Dialling(progress.clone()));
        let (opened, outcome) = oneshot::channel();
        let editor = Editor::new(std::mem::take(&mut attachment.setup));
        let setup = editor.state();
        let task = tokio::spawn(run(attachment, editor, progress, report, opened).instrument(span));
        let mut attempt = Attempt { local: self, id: &id, task: Some(task.id()) };
        let task = AbortOnDropHandle::new(task);
        self.0.lock().insert(id.clone(), Entry { state, setup, task });

        let detached = |_| AttachError::Failed("the sandbox was detached while dialling".into());
        outcome.await.map_err(detached)??;
        attempt.task = None;
        Ok(())
    }

    pub async fn detach(&self, id: &SandboxId) {
        let entry = self.0.lock().remove(id);
        if let Some(Entry { task, .. }) = entry {
            task.abort();
            // The socket is gone only once the task has been dropped.
            let _ = task.await;
        }
    }

    pub fn list(&self) -> Vec<Status> {
        let status = |(id, entry): (&SandboxId, &Entry)| {
            let in_use = match *entry.state.borrow() {
                State::Dialling(_) => return None,
                State::Serving { in_use } => in_use,
                State::Ended(_) => false,
            };
            Some(Status { id: id.clone(), in_use })
        };
        self.0.lock().iter().filter_map(status).collect()
    }

    /// Whether it knows of no sandbox, not even of one that has ended.
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Whether a guest is being dialled, or a shim is connected.
    pub fn is_busy(&self) -> bool {
        self.0.lock().values().any(|entry| {
            matches!(*entry.state.borrow(), State::Dialling(_) | State::Serving { in_use: true })
        })
    }

    pub fn diagnose(&self, id: &SandboxId) -> Option<String> {
        match &*self.0.lock().get(id)?.state.borrow() {
            State::Dialling(progress) => Some(progress.verdict().explain()),
            State::Serving { .. } | State::Ended(_) => None,
        }
    }

    pub async fn setup_state(&self, id: &SandboxId, wait: bool) -> Option<SetupState> {
        let mut setup = self.0.lock().get(id)?.setup.clone();
        // A session that ends leaves it as it was.
        let _ = setup.wait_for(|state| !wait || *state != Some(SetupState::Pending)).await;
        setup.borrow().clone()
    }

    pub async fn ended(&self, id: &SandboxId) -> End {
        let Some(mut state) = self.0.lock().get(id).map(|entry| entry.state.clone()) else {
            return End::Unknown;
        };
        match state.wait_for(|state| matches!(state, State::Ended(_))).await.as_deref() {
            Ok(State::Ended(end)) => end.clone(),
            _ => End::Unknown,
        }
    }
}

async fn run(
    attachment: Attachment,
    editor: Editor,
    progress: Progress,
    report: watch::Sender<State>,
    opened: oneshot::Sender<Result<(), AttachError>>,
) {
    // Boxed, so that the task does not keep the memory for dialling all its life.
    match Box::pin(Session::open(attachment, editor, progress, report)).await {
        Ok(session) => {
            let _ = opened.send(Ok(()));
            session.run().await;
        }
        Err(error) => drop(opened.send(Err(error))),
    }
}

/// Removes the entry of an attachment that failed or was abandoned, but never a successor's.
struct Attempt<'a> {
    local: &'a Local,
    id: &'a SandboxId,
    task: Option<task::Id>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let mut entries = self.local.0.lock();
        if entries.get(self.id).is_some_and(|entry| Some(entry.task.as_ref().id()) == self.task) {
            entries.remove(self.id);
        }
    }
}
