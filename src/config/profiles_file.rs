//! The YAML of `PROFILES_FILE`, as a tree whose scalars are the text that was written.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Error, UserMessageFormatter};

use super::text::Parsed;

/// As much as the file itself may have, so aliases can make it no larger.
const MAX_TEXT: usize = 1 << 20;
const MAX_NODES: usize = 100_000;
const MAX_DEPTH: usize = 16;

pub enum Node {
    /// Null is empty.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// YAML would make 47 of the tag `0047`, and 1.1 of the version `1.10`. So the first pass learns only
/// which nodes are scalars, and the second reads those as text.
pub fn parse(text: &str) -> Parsed<Node> {
    let options = || {
        serde_saphyr::options! {
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_total_scalar_bytes: MAX_TEXT,
                max_nodes: MAX_NODES,
                max_depth: MAX_DEPTH,
                enforce_alias_anchor_ratio: false,
            },
        }
    };
    let read = || match serde_saphyr::from_str_with_options(text, options())? {
        Value::Null => Ok(Node::Text(String::new())),
        shape => serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
            Shaped(&shape).deserialize(yaml)
        }),
    };
    read().map_err(explain)
}

fn explain(error: Error) -> String {
    let cause = error.render_with_formatter(&UserMessageFormatter);
    match error {
        Error::Budget { .. }
        | Error::AliasError { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayLimitExceeded { .. } => {
            format!("at most 1 MiB and {MAX_NODES} values, aliases included: {cause}")
        }
        _ if matches!(error, Error::UnknownAnchor { .. }) || cause.contains("alias") => {
            format!("quotes around a value that begins with *: {cause}")
        }
        _ => format!("one YAML document: {cause}"),
    }
}

struct Shaped<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for Shaped<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Node, D::Error> {
        match self.0 {
            Value::Array(_) => yaml.deserialize_seq(self),
            Value::Object(_) => yaml.deserialize_map(self),
            _ => Ok(Node::Text(Option::deserialize(yaml)?.unwrap_or_default())),
        }
    }
}

impl<'de> Visitor<'de> for Shaped<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(Shaped(&self.0[items.len()]))? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = map.next_value_seed(Shaped(&self.0[&key]))?;
            entries.push((key, value));
        }
        Ok(Node::Map(entries))
    }
}
