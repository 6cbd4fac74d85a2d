//! The settings that are installed in a cluster, as a bug report may show them.

use serde_json::{Value, json};

use super::profiles_file::{self, Node};
use super::reader::HIDDEN;
use super::setting::{Kind, Setting, settings};
use super::table::ALL;
use crate::cluster::Settings;

/// For a bug report. A variable that is no setting may hold a password, as HTTPS_PROXY can.
pub fn without_secrets(installed: &Settings) -> Value {
    let variables = installed.variables.iter();
    let variables = variables.map(|(name, text)| (name.clone(), Node::Text(text.clone())));
    let profiles = installed.profiles.as_deref().map(|text| match profiles_file::parse(text) {
        Ok(file) => shown(file, Place::File),
        Err(_) => HIDDEN.into(),
    });
    let settings = shown(Node::Map(variables.collect()), Place::Settings);
    json!({"settings": settings, "profiles": profiles})
}

/// Where a node is. Only what is in its right place is shown: a secret may have been put anywhere.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    File,
    Profiles,
    Profile,
    Settings,
    Value,
    Unknown,
}

impl Place {
    fn of_member(self, name: &str) -> Self {
        let is_named = |it: &Setting| it.variables.iter().any(|it| it.eq_ignore_ascii_case(name));
        match (self, name) {
            (Self::File, "profiles") => Self::Profiles,
            (Self::Profile, "settings") => Self::Settings,
            (Self::Profile, "name" | "namespaces") | (Self::Value, _) => Self::Value,
            (Self::Settings, _)
                if settings(ALL).any(|it| it.kind != Kind::Secret && is_named(it)) =>
            {
                Self::Value
            }
            _ => Self::Unknown,
        }
    }
}

fn shown(node: Node, place: Place) -> Value {
    let all = |items: Vec<Node>, place| items.into_iter().map(|item| shown(item, place)).collect();
    let member = |(name, value): (String, Node)| {
        let value = shown(value, place.of_member(&name));
        (name, value)
    };
    match (node, place) {
        (Node::Text(text), Place::Value) if !text.contains("PRIVATE KEY") => text.into(),
        (Node::List(items), Place::Profiles) => all(items, Place::Profile),
        (Node::List(items), Place::Value) => all(items, Place::Value),
        (Node::Map(members), _) if place != Place::Unknown => {
            members.into_iter().map(member).collect()
        }
        _ => HIDDEN.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_in_a_profile_it_was_put() {
        for rest in [
            "settings: {INITDATA: hunter2}",
            "settings: [INITDATA=hunter2]",
            "settings: [{name: INITDATA, value: hunter2}]",
            "Settings: {AZURE_CLIENT_SECRET: hunter2}",
            "AZURE_CLIENT_SECRET: hunter2",
        ] {
            let file = format!("profiles: [{{name: a, settings: {{TAGS: {{b: c}}}}}}, {{{rest}}}]");
            let shown = without_secrets(&Settings { profiles: Some(file), ..Settings::default() });
            assert!(!shown.to_string().contains("hunter2"), "{shown}");
            let first = json!({"name": "a", "settings": {"TAGS": {"b": "c"}}});
            assert_eq!(shown["profiles"]["profiles"][0], first);
        }
    }
}
