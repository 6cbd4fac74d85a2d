//! The admin user and public key, as far as Azure would accept them.
//!
//! This file uses nothing else in the crate, so that it can be fuzzed by itself.

use base64::prelude::{BASE64_STANDARD, Engine};
use ssh_key::PublicKey;
use ssh_key::public::KeyData;

const RESERVED_USERS: &str = "1 123 a actuser adm admin admin1 admin2 administrator aspnet backup \
    console david guest john owner root server sql support support_388945a0 sys test test1 test2 \
    test3 user user1 user2 user3 user4 user5";

pub fn user_name(name: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if RESERVED_USERS.split(' ').any(|user| user.eq_ignore_ascii_case(name)) {
        Err("a user name that Azure does not reserve")
    } else if name.len() > 64
        || name.starts_with('-')
        || name.ends_with('.')
        || !name.chars().all(allowed)
    {
        Err("a user name of at most 64 letters, digits, hyphens, dots and underscores")
    } else {
        Ok(name.to_owned())
    }
}

/// A line of `authorized_keys` without its comment, from a file in OpenSSH's or PuTTY's format.
pub fn public_key(file: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "one OpenSSH public key, such as the line in id_ed25519.pub";
    if file.contains("PRIVATE KEY") || file.contains("PuTTY-User-Key-File") {
        return Err("a public key, but this file holds a private one");
    }
    let lines = file.lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let base64 = match &lines[..] {
        [line] => line.split_whitespace().nth(1).ok_or(EXPECTED)?.to_owned(),
        // RFC 4716. A header has a colon, and a backslash continues it.
        ["---- BEGIN SSH2 PUBLIC KEY ----", body @ .., "---- END SSH2 PUBLIC KEY ----"] => {
            let mut continued = false;
            let is_key = |line: &&&str| {
                let header = continued || line.contains(':');
                continued = header && line.ends_with('\\');
                !header
            };
            body.iter().filter(is_key).copied().collect()
        }
        _ => return Err(EXPECTED),
    };
    let bytes = BASE64_STANDARD.decode(base64).or(Err(EXPECTED))?;
    let key = PublicKey::from_bytes(&bytes).or(Err("a valid Ed25519 or RSA public key"))?;
    match key.key_data() {
        KeyData::Ed25519(_) => {}
        KeyData::Rsa(rsa) if rsa.key_size() >= 2048 => {}
        _ => {
            return Err("an Ed25519 key, or an RSA key of 2048 bits or more: Azure takes no other");
        }
    }
    key.to_openssh().or(Err(EXPECTED))
}
