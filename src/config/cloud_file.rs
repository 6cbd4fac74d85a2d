//! `azure.json`, the file of the Kubernetes cloud provider for Azure, as JSON or YAML.
//!
//! This file uses nothing else in the crate, so that it can be fuzzed by itself.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

/// The keys that we read, as the cloud provider spells them. Any other is ignored.
pub const KEYS: [&str; 13] = [
    "cloud",
    "tenantId",
    "subscriptionId",
    "aadClientId",
    "aadClientSecret",
    "useManagedIdentityExtension",
    "userAssignedIdentityID",
    "resourceGroup",
    "location",
    "vnetName",
    "vnetResourceGroup",
    "subnetName",
    "networkResourceSubscriptionID",
];

/// The values of [`KEYS`] that the file sets. It holds a secret, and so has no `Debug`.
#[derive(Clone, Default)]
pub struct CloudFile(BTreeMap<&'static str, String>);

impl CloudFile {
    /// On failure, the words that complete "expected ...". They never quote the file.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut values = BTreeMap::new();
        let entries = entries(text)?;
        if entries.is_empty() {
            return Err(
                "the cloud provider's keys, such as subscriptionId, at the top level".into()
            );
        }
        for (key, value) in entries {
            let value = value.trim();
            // AKS writes "msi" where a cluster with a managed identity has no client id or secret.
            let placeholder = key.starts_with("aadClient") && value.eq_ignore_ascii_case("msi");
            if value.is_empty() || placeholder {
                continue;
            }
            let earlier = values.insert(key, value.to_owned());
            if earlier.is_some_and(|earlier| earlier != value) {
                return Err(format!("one value for {key}, but the file has two"));
            }
        }
        Ok(Self(values))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }
}

/// JSON is YAML too. Scalars are read as text, so that a name such as 007 or 1e3 stays as it was written.
fn entries(text: &str) -> Result<Vec<(&'static str, String)>, String> {
    // Only the position is told: the parser's own message may quote a secret.
    let Entries(entries) = serde_saphyr::from_str(text).map_err(|error| {
        let place =
            error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        format!(
            "a JSON object or one YAML mapping, but it is malformed{}",
            place.unwrap_or_default()
        )
    })?;
    Ok(entries)
}

/// The known keys of a mapping, in order and with any repeats.
struct Entries(Vec<(&'static str, String)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            let name = name.trim();
            // YAML takes a `//` comment or a curly quote in JSON for part of a key, which would
            // then pass for an unknown one and be lost.
            if name.starts_with('/') || name.contains(['"', '“', '”', '‘', '’']) {
                return Err(serde::de::Error::custom("malformed key"));
            }
            match KEYS.iter().find(|key| key.eq_ignore_ascii_case(name)) {
                Some(key) => {
                    self.0.push((key, map.next_value::<Option<String>>()?.unwrap_or_default()))
                }
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}
