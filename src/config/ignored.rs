//! Variables that are nearly settings, or once were, and would be ignored in silence.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::retired;
use super::setting::settings;
use super::table::ALL;

/// What Kubernetes, Terraform and Azure's own tools set.
const OTHERS: [&str; 5] = ["KUBERNETES_", "ARM_", "AZURE_CORE_", "AZURE_DEFAULTS_", "AZUREPS_"];
/// Longer names are no setting's, and comparing them would be slow.
const MAX_NAME: usize = 64;

/// A warning for each, with the right name.
pub fn ignored(environment: impl Iterator<Item = (OsString, OsString)>) -> Vec<String> {
    let text = |it: OsString| it.to_string_lossy().into_owned();
    let set: BTreeMap<_, _> = environment.map(|(name, value)| (text(name), text(value))).collect();
    let known = Known::new();
    // Scripts have variables such as RESOURCE_GROUP, so a short name counts only where ours is unset.
    let is_unset = |it: &&'static str| {
        let mut its = settings(ALL).filter(|setting| setting.variables.contains(it));
        its.all(|setting| setting.variables.iter().all(|it| !set.contains_key(*it)))
    };
    let warning = |(name, value): (&String, &String)| {
        if let Some(warning) = retired::warning(name, value) {
            return Some(warning);
        }
        let is_service_link = value.starts_with("tcp://") || value.starts_with("udp://");
        let is_others = is_service_link || OTHERS.iter().any(|prefix| name.starts_with(prefix));
        if is_others || name.len() > MAX_NAME || known.0.contains_key(name.as_str()) {
            return None;
        }
        let shortened = || known.with_core_of(name).filter(|_| name.contains('_')).find(is_unset);
        let right = known.nearest(name).or_else(shortened)?;
        Some(format!("the variable {name} is not a setting, and is ignored; did you mean {right}?"))
    };
    set.iter().filter_map(warning).collect()
}

/// The setting whose name is a slip or two from this one, if any is.
pub(super) fn nearest_setting(name: &str) -> Option<&'static str> {
    (name.len() <= MAX_NAME).then(|| Known::new().nearest(name)).flatten()
}

/// Each setting's variables, with their [`letters`]. Every variable of the process meets them all.
struct Known(BTreeMap<&'static str, String>);

impl Known {
    fn new() -> Self {
        let names = settings(ALL).flat_map(|setting| setting.variables);
        Self(names.map(|name| (*name, letters(name))).collect())
    }

    fn nearest(&self, name: &str) -> Option<&'static str> {
        let name = letters(name);
        let near = self.0.iter().filter_map(|(it, letters)| Some((distance(&name, letters)?, *it)));
        near.min().map(|(_, it)| it)
    }

    fn with_core_of(&self, name: &str) -> impl Iterator<Item = &'static str> {
        let name = core(&letters(name)).to_owned();
        self.0.iter().filter(move |(_, letters)| core(letters) == name).map(|(it, _)| *it)
    }
}

/// Without case and punctuation.
fn letters(name: &str) -> String {
    name.to_uppercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

/// Without the parts that people leave out or add.
fn core(letters: &str) -> &str {
    let rest = letters.strip_prefix("AZURE").unwrap_or(letters);
    rest.strip_suffix("ID").unwrap_or(rest)
}

/// The number of slips, if they are few for so long a name.
fn distance(name: &str, setting: &str) -> Option<usize> {
    let most = match setting.len() {
        ..7 => 0,
        7..14 => 1,
        14.. => 2,
    };
    // Each slip changes the length by one at most, and brings in one new letter at most.
    let is_near = name.chars().count().abs_diff(setting.len()) <= most
        && name.chars().filter(|letter| !setting.contains(*letter)).nth(most).is_none();
    is_near.then(|| strsim::osa_distance(name, setting)).filter(|slips| *slips <= most)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(variables: &[(&str, &str)]) -> Vec<String> {
        ignored(variables.iter().map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn a_near_miss_is_given_its_right_name() {
        for (typed, right) in [
            ("AZURE_ZONE", "AZURE_ZONES"),
            ("DISABLE_CVM", "DISABLECVM"),
            ("use_public_ip", "USE_PUBLIC_IP"),
            ("AZURE_USE_PUBLIC_IP", "USE_PUBLIC_IP"),
            ("INSTANCE_SIZE", "AZURE_INSTANCE_SIZE"),
            ("AZURE_IMAGE", "AZURE_IMAGE_ID"),
            ("AZURE_REGOIN", "AZURE_REGION"),
            ("WARM_VM", "WARM_VMS"),
            ("PEERPOD_LIMIT_PER_NODE", "PEERPODS_LIMIT_PER_NODE"),
            ("tags", "TAGS"),
        ] {
            let [warning] = &warnings(&[(typed, "1")])[..] else { panic!("{typed}") };
            assert!(warning.ends_with(&format!("did you mean {right}?")), "{warning}");
        }
    }

    #[test]
    fn upstreams_older_settings_are_named_unless_they_are_off() {
        let found = warnings(&[
            ("AA_KBC_PARAMS", "cc_kbc::http://kbs:8080"),
            ("DISABLE_CLOUD_CONFIG", "false"),
            ("SECURE_COMMS", "false"),
            ("SECURE_COMMS_INBOUNDS", ""),
        ]);
        assert!(matches!(&found[..], [only] if only.contains("AA_KBC_PARAMS")), "{found:?}");
    }

    #[test]
    fn what_others_set_draws_no_warning() {
        let names = "HOSTNAME POD_NAME POD_IP NODE_IP HOME PATH REGION TAG RUST_BACKTRACE HTTPS_PROXY \
            KUBERNETES_SERVICE_HOST KUBERNETES_PORT KUBECONFIG AZURE_CONFIG_DIR AZURE_CORE_OUTPUT \
            AZURE_CLIENT_CERTIFICATE_PATH AZURE_ENVIRONMENT AZURE_HTTP_USER_AGENT ARM_ENDPOINT \
            AZURE_CLOUD_NAME AZURE_TOKEN_CREDENTIALS IDENTITY_ENDPOINT MSI_ENDPOINT optionals";
        let mut variables = Vec::from_iter(names.split_whitespace().map(|name| (name, "1")));
        variables.extend([("PROBER_PORT", "tcp://10.0.0.1:80"), ("RESOURCE_GROUP", "a")]);
        variables.push(("AZURE_RESOURCE_GROUP", "b"));
        assert_eq!(warnings(&variables), [""; 0]);
    }
}
