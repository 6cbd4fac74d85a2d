//! Getting Azure to accept a VM exactly once, and learning how its creation ends.

use std::time::Duration;

use http::StatusCode;
use tracing::warn;

use super::body::request_body;
use super::{Parts, Vm, VmSpec, get};
use crate::azure::error::{Fault, Refusal};
use crate::azure::operation::{Operation, POLL_INTERVAL};
use crate::azure::verdict::EVICTED;
use crate::azure::{Arm, Azure, Error, Request, ResourceId, api};
use crate::clock;

const MOST_PUTS: usize = 4;

/// A VM that Azure has accepted.
pub struct Creation {
    pub parts: Parts,
    /// Whether an earlier, unanswered PUT may still take effect, even after this VM is deleted.
    pub in_doubt: bool,
    id: ResourceId,
    operation: Option<Operation>,
    is_spot: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NotCreated {
    /// Nothing was made, and nothing will be.
    #[error(transparent)]
    Refused(Error),
    /// The VM may exist, or appear later.
    #[error(transparent)]
    InDoubt(Error),
    #[error("a VM of that name exists and is not this sandbox's")]
    NameTaken,
}

impl Azure {
    pub async fn create_vm(&self, spec: &VmSpec<'_>) -> Result<Creation, NotCreated> {
        let body = request_body(&self.options, spec).map_err(|error| {
            let call = format!("create vm {}", spec.id.name());
            NotCreated::Refused(Error::Unbuilt { call, cause: error.to_string() })
        })?;
        let version =
            if self.options.tag_network { api::COMPUTE_WITH_NIC_TAGS } else { api::COMPUTE };
        let put = Request::put("create_vm", spec.id, version, body).only_if_absent().at_most_once();
        let accepted = |vm: &Vm, operation, in_doubt| Creation {
            parts: Parts::of(vm, self.options.public_ip),
            in_doubt,
            id: spec.id.clone(),
            operation,
            is_spot: spec.placement.is_spot,
        };

        let mut waits = clock::backoff(Duration::from_secs(2), Duration::from_secs(10));
        let mut unanswered = 0;
        loop {
            let answer = self.arm.send(put.clone()).await;
            let error = match answer.and_then(|answer| Ok((answer.json()?, answer.operation()))) {
                Ok((vm, operation)) => return Ok(accepted(&vm, operation, unanswered > 0)),
                Err(error) => error,
            };
            if error.leaves_doubt() {
                unanswered += 1;
                warn!("{error}; looking whether the VM was made");
                let wait = waits.next().max(error.retry_after().map(clock::scaled));
                tokio::time::sleep(wait.unwrap_or_default()).await;
            } else if unanswered == 0 && error.status() != Some(StatusCode::PRECONDITION_FAILED) {
                return Err(NotCreated::Refused(error));
            }

            // What a repeated PUT does to an inline NIC is not known, so look before repeating it.
            match self.arm.find_vm(spec.id).await.map_err(NotCreated::InDoubt)? {
                // The VM accounts for one unanswered PUT.
                Some(vm) if vm.owner().as_ref() == Some(spec.owner) => {
                    return Ok(accepted(&vm, None, unanswered > 1));
                }
                Some(_) => return Err(NotCreated::NameTaken),
                None if error.leaves_doubt() && unanswered < MOST_PUTS => {}
                None => return Err(NotCreated::InDoubt(error)),
            }
        }
    }
}

impl Creation {
    /// Resolves if the creation fails, with Azure's reason. After a success it never does.
    pub async fn failure(mut self, arm: Arm) -> Error {
        // Taken, so that a running pod does not keep its long URL.
        let followed = match self.operation.take() {
            Some(operation) => arm
                .follow(&operation, POLL_INTERVAL)
                .await
                .inspect_err(|error| warn!("{error}; watching the VM instead of its operation"))
                .ok(),
            None => None,
        };
        let outcome = match followed {
            Some(outcome) => outcome,
            None => Box::pin(self.watch(&arm)).await,
        };
        match outcome {
            Ok(()) => std::future::pending().await,
            Err(Error::Refused(refusal)) if self.is_spot => as_eviction(*refusal).into(),
            Err(error) => error,
        }
    }

    /// For a PUT whose answer was lost, and for an operation that cannot be read.
    async fn watch(&self, arm: &Arm) -> Result<(), Error> {
        let fault = loop {
            clock::sleep(clock::jittered(POLL_INTERVAL)).await;
            let fault = |code: &str, message: &str| Fault {
                code: code.to_owned(),
                message: message.to_owned(),
                ..Fault::default()
            };
            match arm.find::<Vm>(get(&self.id).query("$expand", "instanceView").background()).await
            {
                Ok(Some(vm)) => match vm.state.to_ascii_lowercase().as_str() {
                    "succeeded" => return Ok(()),
                    "failed" | "canceled" | "deleting" => {
                        break vm
                            .failure
                            .unwrap_or_else(|| fault(&vm.state, "Azure gave no reason"));
                    }
                    _ => {}
                },
                Ok(None) => {
                    break fault("NotFound", "the VM was deleted while it was being created");
                }
                Err(error) if error.is_transient() => {}
                Err(error) => {
                    warn!(
                        "{error}; a failure of this VM will show only as a guest that does not answer"
                    );
                    return Ok(());
                }
            }
        };
        let call = format!("create vm {}", self.id.name());
        Err(Refusal { call, status: None, fault, request_id: None, retry_after: None }.into())
    }
}

/// Azure reports the eviction of an unfinished Spot VM as it would a deletion.
fn as_eviction(mut refusal: Refusal) -> Refusal {
    let mut codes = ["OperationPreempted", "NotFound", "Deleting"].into_iter();
    if let Some(code) = codes.find(|code| refusal.fault.find(code).is_some()) {
        let message = format!("the Spot VM was evicted while it was being created ({code})");
        refusal.fault = Fault { code: EVICTED.to_owned(), message, ..Fault::default() };
    }
    refusal
}
