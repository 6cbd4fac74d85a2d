//! Reading and changing ARM's JSON documents.

use serde_json::{Value, json};

use super::id::Id;

/// The items of an array, or none if it is absent.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The id in an `{ "id": .. }` reference.
pub fn referenced(reference: &Value) -> Option<Id> {
    reference["id"].as_str().map(Id::from)
}

/// Applies a JSON merge patch (RFC 7396).
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else {
        *target = patch;
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in patch {
        if !value.is_null() {
            merge(&mut target[name], value);
        } else if let Some(members) = target.as_object_mut() {
            members.remove(&name);
        }
    }
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
