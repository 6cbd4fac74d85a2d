//! Azure Policy assignments, which refuse in their administrator's own words.

use serde_json::{Value, json};

use super::id::Id;
use super::names::SUBSCRIPTION;
use super::state::State;
use super::wire::{Refusal, require};

impl State {
    pub fn check_policy(&self, id: &Id, has_tag: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        match self.scenario.required_tag.as_ref().filter(|tag| !has_tag(tag)) {
            Some(tag) => {
                Err(refusal(id, &format!("Require the tag {tag}"), "Require a tag on resources"))
            }
            None => Ok(()),
        }
    }

    pub fn check_subnet_policy(&self, id: &Id, subnet: &Value) -> Result<(), Refusal> {
        const NAME: &str = "Subnets should have a Network Security Group";
        let has_group = subnet["properties"]["networkSecurityGroup"]["id"].is_string();
        require(has_group || !self.scenario.subnets_need_security_group, || refusal(id, NAME, NAME))
    }
}

fn refusal(id: &Id, assignment: &str, definition: &str) -> Refusal {
    let message = format!(
        "Resource '{}' was disallowed by policy. Reasons: 'Ask the cloud team.'.",
        id.name()
    );
    let assignments = "providers/Microsoft.Authorization/policyAssignments";
    let info = json!({
        "policyAssignmentId": format!("/subscriptions/{SUBSCRIPTION}/{assignments}/5f3c9a"),
        "policyAssignmentName": "5f3c9a",
        "policyAssignmentDisplayName": assignment,
        "policyDefinitionDisplayName": definition,
    });
    let mut refusal = Refusal::new(403, "RequestDisallowedByPolicy", message);
    refusal.policy = Some(Box::new(info));
    refusal
}
