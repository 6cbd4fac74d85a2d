//! A pod VM's name.

use aws_lc_rs::digest::{SHA256, digest};

use crate::pod::SandboxId;

/// The name is also the host name and the TLS server name, so it must be one DNS label.
const MAX_LEN: usize = 63;
const PREFIX: &str = "podvm-";

/// `podvm-<pod>-<suffix>`, for a sandbox's `attempt`th VM, counted from 0.
///
/// The first VM of a runtime's 64-digit id has upstream's name, which its tools derive for
/// themselves. Eight characters do not tell other ids apart, so those are hashed.
pub fn vm_name(pod: &str, sandbox: &SandboxId, attempt: u32) -> String {
    let id = sandbox.as_str();
    let is_runtime_id =
        id.len() == 64 && id.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    let suffix: String = if is_runtime_id && attempt == 0 {
        id.chars().take(8).collect()
    } else {
        let hash = digest(&SHA256, format!("{id}/{attempt}").as_bytes());
        hash.as_ref().iter().take(6).map(|byte| format!("{byte:02x}")).collect()
    };
    let pod: String = pod
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .take(MAX_LEN - PREFIX.len() - 1 - suffix.len())
        .collect();
    format!("{PREFIX}{pod}-{suffix}")
}

/// Whether [`vm_name`] could have made it.
pub(super) fn is_vm_name(name: &str) -> bool {
    let parts = name.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('-'));
    parts.is_some_and(|(pod, suffix)| {
        name.len() <= MAX_LEN
            && !pod.is_empty()
            && pod.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && matches!(suffix.len(), 8 | 12)
            && suffix.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ID: &str = "[A-Za-z0-9][A-Za-z0-9_.-]{0,62}";

    fn name(pod: &str, id: &str, attempt: u32) -> String {
        vm_name(pod, &id.parse().unwrap(), attempt)
    }

    #[test]
    fn a_runtime_id_gets_upstreams_name() {
        let id = "0123456789abcdef".repeat(4);
        assert_eq!(name("Web.v2-0", &id, 0), "podvm-web-v2-0-01234567");
        assert_eq!(name(&"x".repeat(99), &id, 0), format!("podvm-{}-01234567", "x".repeat(48)));
    }

    #[test]
    fn a_name_that_only_begins_like_ours_is_not_ours() {
        for name in ["podvm-postgres", "podvm-12345678", "podvm-db-backup01", "podvm-Db-12345678"] {
            assert!(!is_vm_name(name), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_name_is_a_dns_label(pod in ".{1,80}", id in prop_oneof![ID, "[0-9a-f]{64}"], attempt in 0..3u32) {
            let name = name(&pod, &id, attempt);
            prop_assert!(name.len() <= 63 && !name.ends_with('-') && is_vm_name(&name));
            prop_assert!(name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            prop_assert!(rustls::pki_types::DnsName::try_from(name).is_ok());
        }

        #[test]
        fn neither_similar_ids_nor_attempts_share_a_name(pod in ".{1,80}", stem in ID, attempt in 0..9u32) {
            let (first, second) = (format!("{stem}1"), format!("{stem}2"));
            prop_assert_ne!(name(&pod, &first, attempt), name(&pod, &second, attempt));
            prop_assert_ne!(name(&pod, &first, attempt), name(&pod, &first, attempt + 1));
        }
    }
}
