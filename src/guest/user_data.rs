//! The cloud-config document that the pod VM's `process-user-data` unpacks into `/run/peerpod`.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::secret::Secret;

/// Azure's limit on the base64 text.
const MAX_ENCODED: usize = 64 * 1024;

/// Files for the VM. Its parser rejects the whole document for any key but `path` and `content`.
#[derive(Default)]
pub struct UserData {
    entries: Vec<(&'static str, String)>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: shorten the largest part", self.cause())]
pub struct TooLarge {
    total: usize,
    parts: String,
}

impl TooLarge {
    pub fn cause(&self) -> String {
        let Self { total, parts } = self;
        format!(
            "the pod VM's userData would be {total} bytes in base64, and Azure allows {MAX_ENCODED} \
             ({parts})"
        )
    }
}

impl UserData {
    pub fn add(&mut self, name: &'static str, content: &str) {
        let content = quoted(content);
        let entry = format!("  - path: /run/peerpod/{name}\n    content: {content}\n");
        self.entries.push((name, entry));
    }

    pub fn encode(&self) -> Result<Secret, TooLarge> {
        let mut document = String::from("#cloud-config\n\nwrite_files:\n");
        document.extend(self.entries.iter().map(|(_, entry)| entry.as_str()));
        let encoded = BASE64_STANDARD.encode(document);
        if encoded.len() <= MAX_ENCODED {
            return Ok(encoded.into());
        }
        let parts: Vec<_> = (self.entries.iter())
            .map(|(name, entry)| format!("{name} {}", entry.len() * 4 / 3))
            .collect();
        Err(TooLarge { total: encoded.len(), parts: parts.join(", ") })
    }
}

/// A double-quoted YAML scalar in pure ASCII. Pod authors choose part of the text, and YAML knows
/// more line breaks than `\n`, so nothing else is safe from being read as structure.
fn quoted(text: &str) -> String {
    let mut scalar = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => scalar.extend(['\\', character]),
            ' '..='~' => scalar.push(character),
            _ => scalar.push_str(&format!("\\U{:08x}", u32::from(character))),
        }
    }
    scalar + "\""
}
