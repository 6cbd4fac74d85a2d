//! The settings that are installed in a cluster, as a person's command may use and show them.

use serde_json::{Value, json};

use super::profiles_file::{self, Node};
use super::setting::{Kind, Setting};
use super::table::*;
use super::{HIDDEN, settings};
use crate::cluster::Settings;

/// The login is the caller's own, and no cluster may say where its token is sent. Files, logs and
/// pace are the node's.
pub(super) fn values<'a>(
    installed: &'a Settings,
    setting: &Setting,
) -> impl Iterator<Item = (&'static str, &'a String)> {
    let is_local = settings(&[LOGIN, PROCESS]).any(|it| it == setting) && *setting != CLOUD
        || setting.kind == Kind::Value("PATH");
    let names = setting.variables.iter().filter(move |_| !is_local);
    names.filter_map(|&name| Some((name, installed.variables.get(name)?)))
}

/// For a bug report. A variable that is no setting may hold a password, as HTTPS_PROXY can.
pub fn without_secrets(installed: &Settings) -> Value {
    let variables = installed.variables.iter();
    let variables = variables.map(|(name, text)| (name.clone(), Node::Text(text.clone())));
    let profiles = installed.profiles.as_deref().map(|text| match profiles_file::parse(text) {
        Ok(file) => shown(file, false),
        Err(_) => HIDDEN.into(),
    });
    json!({"settings": shown(Node::Map(variables.collect()), true), "profiles": profiles})
}

fn shown(node: Node, holds_settings: bool) -> Value {
    let is_safe = |name: &str| match holds_settings {
        true => settings(ALL).any(|it| {
            it.kind != Kind::Secret && it.variables.iter().any(|it| it.eq_ignore_ascii_case(name))
        }),
        false => !name.eq_ignore_ascii_case(&INITDATA.name()),
    };
    let member = |(name, value): (String, Node)| {
        let value = if is_safe(&name) { shown(value, name == "settings") } else { HIDDEN.into() };
        (name, value)
    };
    match node {
        Node::Text(text) if text.contains("PRIVATE KEY") => HIDDEN.into(),
        Node::Text(text) => text.into(),
        Node::List(items) => items.into_iter().map(|item| shown(item, false)).collect(),
        Node::Map(members) => members.into_iter().map(member).collect(),
    }
}
