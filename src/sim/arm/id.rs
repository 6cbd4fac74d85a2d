//! Resource ids, which keep their spelling and ignore case.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "String", into = "String")]
pub struct Id {
    text: String,
    folded: String,
}

impl Id {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// The path without its last segment: all resources of this type under the same parent.
    pub fn collection(&self) -> Self {
        self.text.rsplit_once('/').unwrap_or_default().0.into()
    }

    pub fn parent(&self) -> Self {
        self.collection().collection()
    }

    /// The id of the resource group.
    pub fn group(&self) -> Self {
        let segments: Vec<_> = self.text.split('/').take(5).collect();
        segments.join("/").into()
    }

    pub fn join(&self, path: &str) -> Self {
        format!("{self}/{path}").into()
    }

    /// Whether the resource's own type, such as `subnets`, is `kind`.
    pub fn is_a(&self, kind: &str) -> bool {
        self.collection().name().eq_ignore_ascii_case(kind)
    }

    /// With the resource group in capitals, as Compute and Network give it in places.
    pub fn shouted(&self) -> String {
        let shout = |(at, segment): (usize, &str)| match at {
            4 => segment.to_uppercase(),
            _ => segment.to_owned(),
        };
        let segments: Vec<_> = self.text.split('/').enumerate().map(shout).collect();
        segments.join("/")
    }
}

impl From<String> for Id {
    fn from(text: String) -> Self {
        let folded = text.to_lowercase();
        Self { text, folded }
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.text
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Ord for Id {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded.cmp(&other.folded)
    }
}

impl PartialOrd for Id {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.folded == other.folded
    }
}

impl Eq for Id {}
