//! What a running sandbox does about the outcome of its guest's set-up.

use super::error::Error;
use super::handle::Sandbox;
use super::policies::{Policies, Policy};
use crate::cluster::{Event, Reporter};
use crate::pod::Code;
use crate::pool::Pool;
use crate::relay::{Culprit, Relay, SetupState};

/// The code of a failure that is no policy's doing.
const FAILED: &str = "SetupFailed";

/// The relay runs the steps at the first CreateContainer, after StartVM has returned.
pub(super) struct Outcome<'a> {
    pub sandbox: &'a Sandbox,
    pub relay: &'a Relay,
    pub pool: &'a Pool,
    pub policies: &'a Policies,
    /// Unknown for a sandbox that an earlier daemon started.
    pub policy: Option<Policy>,
    /// The profile whose pool the VM came from, if it came from one.
    pub pooled_by: Option<String>,
}

impl Outcome<'_> {
    /// For a warm VM. Returns once no step is left to run, and never if one has failed.
    pub async fn done(&self) {
        match self.relay.setup_settled(&self.sandbox.id).await {
            None => {}
            Some(SetupState::Done) => self.pool.note_claim(&self.sandbox.id),
            Some(_) => std::future::pending().await,
        }
    }

    /// Asked when the sandbox ends, whatever ends it: the shim's StopVM can outrun the relay's word.
    pub async fn failure(&self, reporter: &Reporter) -> Option<Error> {
        let state = self.relay.setup_state(&self.sandbox.id).await;
        let SetupState::Failed { culprit, why } = state? else { return None };
        self.policy.inspect(|policy| self.policies.note_failure(*policy, culprit));
        let code = match culprit {
            Culprit::BootPolicy | Culprit::SetPolicy => Code::PolicyRefusesSetup.name(),
            Culprit::Image | Culprit::Other => FAILED,
        };
        let Some(profile) = &self.pooled_by else {
            reporter.report_with_code(Event::Failed, code, &format!("{code}: {why}"));
            return Some(Error::Unavailable(why));
        };

        let uid = self.sandbox.holdings.lock().pod_uid.clone();
        self.pool.note_failed_claim(self.sandbox.pod.clone(), uid);
        let text = format!("{code}: {why}; the pod's next sandbox starts cold");
        reporter.report_with_code(Event::Failed, code, &text);
        // Only what any pod of its shape would meet counts against the pool.
        if matches!(culprit, Culprit::BootPolicy | Culprit::Image)
            && let Some(miss) = self.pool.note_refusal(&self.sandbox.id, &why)
        {
            reporter.report(Event::Warning, &format!("profile {profile}: {miss}"));
        }
        Some(Error::Unavailable(why))
    }
}
