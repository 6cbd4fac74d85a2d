//! The sandbox's first container, whose creation runs the set-up's steps.

use bytes::Bytes;
use tokio::sync::watch;
use tonic::{Code, Status};

use super::container::Container;
use super::hook::{self, Error};
use crate::pod::{Step, StepName};
use crate::proto::agent::Hook;
use crate::relay::attachment::{Culprit, SetupState};
use crate::relay::calls::Call;
use crate::relay::errands::{Agent, Outcome};
use crate::relay::rewrite;

pub struct First {
    pub steps: Vec<Step>,
    pub closing_hook: Option<Hook>,
    pub report: watch::Sender<Option<SetupState>>,
    /// Whether the shim has replaced the policy that the VM booted with.
    pub has_set_policy: bool,
}

impl First {
    pub async fn create(self, agent: Agent, container: Container, create: Call) -> Outcome {
        let error = match self.run(&agent, &container, &create).await {
            Ok(created) => {
                self.report.send_replace(Some(SetupState::Done));
                return Outcome::Answer(Ok(created));
            }
            Err(error) => error,
        };
        let is_denied = |status: &Status| status.code() == Code::PermissionDenied;
        let policy = if self.has_set_policy { Culprit::SetPolicy } else { Culprit::BootPolicy };
        let culprit = match &error {
            Error::Copy(status) if is_denied(status) => policy,
            // A policy may as well refuse the container itself, which says nothing of other pods.
            Error::Create(status) if is_denied(status) => {
                let plain = agent.pass_within(hook::CREATE_LIMIT, create).await;
                if plain.is_ok() { policy } else { Culprit::Other }
            }
            Error::NoHook
            | Error::Step {
                name: StepName::Network | StepName::Images | StepName::TunnelGuard,
                ..
            } => Culprit::Image,
            _ => Culprit::Other,
        };
        let why = if culprit == policy {
            let steps = Vec::from_iter(self.steps.iter().map(|it| format!("\"{}\"", it.name)));
            format!("the agent's policy refused the steps {}: {error}", steps.join(", "))
        } else {
            format!("the pod's VM could not be set up: {error}")
        };
        let code = match error {
            Error::Copy(status) | Error::Create(status) => status.code(),
            Error::NoHook | Error::Step { .. } => Code::Internal,
        };
        self.report.send_replace(Some(SetupState::Failed { culprit, why: why.clone() }));
        Outcome::EndSandbox(Status::new(code, why))
    }

    async fn run(
        &self,
        agent: &Agent,
        container: &Container,
        create: &Call,
    ) -> Result<Bytes, Error> {
        let add = |hook| create.rewritten(|body| rewrite::add_start_and_stop_hook(body, hook));
        let closed = self.closing_hook.clone().map(add).transpose().map_err(Error::Create)?;
        hook::run(agent, container, closed.as_ref().unwrap_or(create), &self.steps).await
    }
}
