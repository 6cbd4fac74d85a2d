//! The resources that have no life cycle of their own, kept as the documents that ARM would send.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::document::{merge, referenced};
use super::id::Id;
use super::names::REGION;
use super::route;

#[derive(Default)]
pub struct Store {
    documents: BTreeMap<Id, Value>,
    /// What a client has created. It has no business changing the rest.
    pub created: BTreeSet<Id>,
}

impl Store {
    /// Merges `document` into the resource with its id. A new one starts with the usual members.
    pub fn merge(&mut self, document: Value) -> Option<Id> {
        let id = referenced(&document)?;
        let stored = self.documents.entry(id.clone()).or_insert_with(|| {
            let mut usual = json!({
                "name": id.name(),
                "type": route::kind(&id).map(|(kind, _)| kind),
                "properties": { "provisioningState": "Succeeded" },
            });
            if !id.is_a("subnets") {
                usual["location"] = REGION.into();
            }
            usual
        });
        merge(stored, document);
        Some(id)
    }

    pub fn remove(&mut self, id: &Id) -> Option<Value> {
        self.created.remove(id);
        self.documents.remove(id)
    }

    /// A resource, or a child that lives inside its parent's document, as a load balancer's pool does.
    pub fn get(&self, id: &Id) -> Option<&Value> {
        self.documents.get(id).or_else(|| {
            let members = self.documents.get(&id.parent())?["properties"].as_object()?;
            let mut children = members.values().filter_map(Value::as_array).flatten();
            children.find(|child| referenced(child).as_ref() == Some(id))
        })
    }

    pub fn all(&self) -> impl Iterator<Item = (&Id, &Value)> {
        self.documents.iter()
    }

    pub fn list(&self, collection: Id) -> impl Iterator<Item = (&Id, &Value)> {
        self.all().filter(move |(id, _)| id.collection() == collection)
    }
}
