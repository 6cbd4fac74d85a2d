//! A StorageClass's parameters. Those that Azure's own driver has too go by the same names.

use std::collections::BTreeMap;

use super::size::{LARGEST_GIB, LARGEST_V2_GIB};
use crate::azure::ResourceId;
use crate::config;
use crate::printable::shorten;

const PREMIUM_V2: &str = "PremiumV2_LRS";
/// An Ultra disk needs a VM that was made for it.
const SKUS: [&str; 6] = [
    "StandardSSD_ZRS",
    "StandardSSD_LRS",
    "Premium_ZRS",
    "Premium_LRS",
    PREMIUM_V2,
    "Standard_LRS",
];
const NAMES: &str = "skuName, zone, resourceGroup, diskEncryptionSetID and tags";

#[derive(Debug, Default, PartialEq)]
pub struct Class {
    pub sku: Option<&'static str>,
    pub zone: Option<String>,
    pub resource_group: Option<String>,
    pub encryption_set: Option<ResourceId>,
    pub tags: BTreeMap<String, String>,
    /// The provisioner adds these two.
    pub namespace: Option<String>,
    pub claim: Option<String>,
}

impl Class {
    /// Says all that is wrong at once, since a class has to be made anew for each correction.
    pub fn parse(parameters: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut class = Self::default();
        let mut problems = Vec::new();
        let mut seen = BTreeMap::new();
        for (name, value) in parameters {
            let (key, value) = (config::clean(name).to_ascii_lowercase(), config::clean(value));
            if let Some(other) = seen.insert(key.clone(), name) {
                problems.push(format!("{:?} is given twice", shorten(other, 100)));
            } else if let Err(expected) = class.set(&key, value) {
                let (name, value) = (shorten(name, 100), shorten(value, 300));
                problems.push(format!("{name:?} is {value:?}: expected {expected}"));
            }
        }
        match (class.sku, &class.zone) {
            (Some(sku), Some(_)) if sku.ends_with("_ZRS") => {
                problems.push(format!("a {sku} disk is in every zone: leave zone out"));
            }
            (Some(PREMIUM_V2), None) => problems.push(format!("a {PREMIUM_V2} disk needs a zone")),
            _ => {}
        }
        match problems.is_empty() {
            true => Ok(class),
            false => Err(format!("bad parameters in the StorageClass: {}", problems.join("; "))),
        }
    }

    pub fn largest_gib(&self) -> u32 {
        if self.sku == Some(PREMIUM_V2) { LARGEST_V2_GIB } else { LARGEST_GIB }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            _ if value.is_empty() => {}
            "skuname" => self.sku = Some(config::choice(value, &SKUS.map(|sku| (sku, sku)))?),
            "zone" => self.zone = Some(config::zone(value)?),
            "resourcegroup" => self.resource_group = Some(config::group_name(value)?),
            "diskencryptionsetid" => {
                let kind = "Microsoft.Compute/diskEncryptionSets";
                self.encryption_set = Some(config::resource_id(value, kind)?);
            }
            "tags" => self.tags = config::tags(value)?,
            "csi.storage.k8s.io/pvc/namespace" => self.namespace = Some(value.to_owned()),
            "csi.storage.k8s.io/pvc/name" => self.claim = Some(value.to_owned()),
            // The request has these as its name, and in its capabilities.
            "csi.storage.k8s.io/pv/name" | "fstype" => {}
            _ => return Err(format!("no such parameter; there are {NAMES}")),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(parameters: &[(&str, &str)]) -> Result<Class, String> {
        Class::parse(&parameters.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn parameters_may_be_as_people_type_them() {
        let set =
            "subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/diskEncryptionSets/k";
        let class = parse(&[
            ("skuname", " premium lrs\n"),
            ("Zone", "'2'"),
            ("resourceGroup", "\"data\""),
            ("diskEncryptionSetId", set),
            ("tags", "team = a, tier=gold,"),
            ("fsType", "ext4"),
        ]);
        let expected = Class {
            sku: Some("Premium_LRS"),
            zone: Some("2".into()),
            resource_group: Some("data".into()),
            encryption_set: format!("/{set}").parse().ok(),
            tags: [("team".into(), "a".into()), ("tier".into(), "gold".into())].into(),
            ..Class::default()
        };
        assert_eq!(class, Ok(expected));
        assert_eq!(parse(&[("skuName", ""), ("zone", " ")]), Ok(Class::default()));
    }

    #[test]
    fn each_bad_parameter_is_named() {
        let bad = [
            ("skuName", "UltraSSD_LRS"),
            ("zone", "eastus2-1"),
            ("resourceGroup", "../other"),
            ("diskEncryptionSetID", "key"),
            ("tags", "a/b=c"),
            ("cachingMode", "None"),
        ];
        let complaint = parse(&bad).unwrap_err();
        for (name, value) in bad {
            assert!(complaint.contains(&format!("{name:?} is {value:?}: expected")), "{complaint}");
        }
    }

    #[test]
    fn parameters_must_agree() {
        for (parameters, words) in [
            ([("skuName", "Premium_ZRS"), ("zone", "1")], "leave zone out"),
            ([("skuName", "PremiumV2_LRS"), ("zone", "")], "needs a zone"),
            ([("skuName", "Premium_LRS"), ("skuname", "Standard_LRS")], "twice"),
        ] {
            assert!(parse(&parameters).unwrap_err().contains(words), "{parameters:?}");
        }
    }
}
