//! Azure's rules for names, tags, keys and userData.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::wire::{Refusal, require};

const RESERVED_USERS: &str = "administrator admin admin1 admin2 adm user user1 user2 user3 user4 \
    user5 test test1 test2 test3 1 123 a actuser aspnet backup console david guest john owner root \
    server sql support support_388945a0 sys";

/// Whether `name` is 1 to `longest` letters, digits and `others`, starts with a letter or digit, and
/// does not end in a hyphen or period.
fn is_name(name: &str, longest: usize, others: &str) -> bool {
    name.len() <= longest
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with(['-', '.'])
        && name.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn name(target: &'static str, name: &str, longest: usize, others: &str) -> Result<(), Refusal> {
    require(is_name(name, longest, others), || {
        let message =
            format!("'{name}' is invalid: use 1 to {longest} letters, digits and '{others}'.");
        Refusal::invalid(target, message)
    })
}

pub fn vm_name(text: &str) -> Result<(), Refusal> {
    name("vmName", text, 64, "_.-")
}

pub fn computer_name(text: &str) -> Result<(), Refusal> {
    name("computerName", text, 64, "-")
}

pub fn disk_name(target: &'static str, text: &str) -> Result<(), Refusal> {
    name(target, text, 80, "_-")
}

pub fn network_name(text: &str) -> Result<(), Refusal> {
    name("name", text, 80, "_.-")
}

pub fn user_name(text: &str) -> Result<(), Refusal> {
    let reserved = RESERVED_USERS.split(' ').any(|user| user.eq_ignore_ascii_case(text));
    require(!reserved && (1..=64).contains(&text.len()), || {
        Refusal::invalid("adminUsername", format!("The user name '{text}' is not allowed."))
    })
}

pub fn tags(tags: &BTreeMap<String, String>) -> Result<(), Refusal> {
    let refuse = |code, message: String| Refusal::new(400, code, message);
    require(tags.len() <= 50, || refuse("InvalidTagCount", "At most 50 tags are allowed.".into()))?;
    let mut seen = BTreeSet::new();
    for (name, value) in tags {
        let forbidden = |c: char| c.is_control() || "<>%&\\?/".contains(c);
        require((1..=512).contains(&name.chars().count()) && !name.contains(forbidden), || {
            refuse("InvalidTagNameCharacters", format!("The tag name '{name}' is invalid."))
        })?;
        require(value.chars().count() <= 256, || {
            refuse(
                "InvalidTagValueLength",
                format!("The value of tag '{name}' is over 256 characters."),
            )
        })?;
        require(seen.insert(name.to_lowercase()), || {
            refuse("DuplicateTagName", format!("The tag name '{name}' is given twice."))
        })?;
    }
    Ok(())
}

/// The limit is taken to apply after encoding, which is the stricter reading.
pub fn user_data(encoded: &str) -> Result<(), Refusal> {
    require(encoded.len() <= 64 * 1024 && STANDARD.decode(encoded).is_ok(), || {
        Refusal::invalid("userData", "userData must be base64, and 64 KB at most.")
    })
}

/// Ed25519, or RSA of 2048 bits or more, in OpenSSH's format.
pub fn ssh_key(line: &str) -> Result<(), Refusal> {
    use ssh_key::public::KeyData;
    let accepted =
        ssh_key::PublicKey::from_openssh(line.trim()).is_ok_and(|key| match key.key_data() {
            KeyData::Ed25519(_) => true,
            KeyData::Rsa(rsa) => rsa.key_size() >= 2048,
            _ => false,
        });
    require(accepted, || {
        let message = "The key must be Ed25519, or RSA of at least 2048 bits.";
        Refusal::invalid("linuxConfiguration.ssh.publicKeys.keyData", message)
    })
}
