//! The registry logins, which must stay out of userData: every container can read that.

use crate::pod::{Step, StepName};
use crate::secret::Secret;
use crate::shell::quote;

/// The data hub reads the file at its first pull, and the pause container needs none.
pub fn step(auth_json: &Secret) -> Step {
    let logins = quote(auth_json.expose());
    let script = format!("umask 077\nprintf %s {logins} >/run/peerpod/auth.json\n");
    Step::new(StepName::PullSecrets, script)
}
