//! A VM's PATCH.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::Phase;
use crate::sim::arm::faults::Failure;
use crate::sim::arm::id::Id;
use crate::sim::arm::operations::Kind;
use crate::sim::arm::rules;
use crate::sim::arm::state::State;
use crate::sim::arm::wire::{Answer, Refusal, Reply, Request, require};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Update {
    /// They replace the whole set.
    tags: Option<BTreeMap<String, String>>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Properties {
    user_data: String,
}

impl State {
    pub fn patch_vm(&mut self, request: &Request, id: &Id, failure: Option<Failure>) -> Answer {
        let Update { tags, properties } = request.json()?;
        let vm = self.vm(id)?;
        require(request.header("if-match").is_none_or(|etag| etag == vm.etag()), || {
            Refusal::new(412, "PreconditionFailed", "The VM has changed since it was read.")
        })?;
        require(!matches!(vm.phase, Phase::Deleting), || {
            Refusal::not_allowed("The VM cannot be updated since it is marked for deletion.")
        })?;
        require(!matches!(vm.phase, Phase::Creating), || {
            let message = "Another operation on the VM is in progress.";
            Refusal::new(409, "ConflictingConcurrentWriteNotAllowed", message)
        })?;
        if let Some(tags) = &tags {
            rules::tags(tags)?;
            self.check_policy(id, |name| tags.keys().any(|it| it.eq_ignore_ascii_case(name)))?;
        }
        properties.iter().try_for_each(|it| rules::user_data(&it.user_data))?;
        if vm.foreign {
            self.violations.push(format!("foreign VM {} was changed", id.name()));
        }

        if let Some(vm) = self.vms.get_mut(id).filter(|_| failure.is_none()) {
            vm.etag += 1;
            if let Some(tags) = tags {
                (vm.requested["tags"], vm.plan.tags) = (json!(tags), tags);
            }
            if let Some(properties) = properties {
                vm.plan.user_data = properties.user_data;
            }
        }
        let mut document = self.vm_document(self.vm(id)?);
        document["properties"]["provisioningState"] = "Updating".into();
        let operation = self.briefly(Kind::Compute, failure, |_| ());
        Ok(self.announce(Reply::json(200, &document), request, &operation))
    }
}
