//! The one change that is made to a running VM: its tags, its userData, or both.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::Vm;
use crate::azure::tags::retagged;
use crate::azure::{Arm, Error, POLL_INTERVAL, Request, api};

/// Replacing userData is recorded, and removing it is not.
const EMPTY_USER_DATA: &str = "#cloud-config\n";

impl Arm {
    /// Fails if the VM has changed since `vm` was read: the request's tags replace the whole set.
    pub async fn update_vm(
        &self,
        vm: &Vm,
        tags: Option<&BTreeMap<String, String>>,
        erase_user_data: bool,
    ) -> Result<(), Error> {
        let erasure = json!({"userData": BASE64_STANDARD.encode(EMPTY_USER_DATA)});
        let body = json!({
            "tags": tags.map(|tags| retagged(&vm.tags, tags)),
            "properties": erase_user_data.then_some(erasure),
        });
        let patch = Request::patch("update_vm", &vm.id, api::COMPUTE, body);
        let patch = patch.only_if_unchanged(vm.etag.clone()).at_most_once();
        // Neither the request nor its answer is held while the operation runs.
        let operation = Box::pin(self.send(patch)).await?.operation();
        match operation {
            // A role that cannot read the operation has Azure's acceptance to go by.
            Some(operation) => self.follow(&operation, POLL_INTERVAL).await.unwrap_or(Ok(())),
            None => Ok(()),
        }
    }
}
