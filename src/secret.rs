//! Text that must not reach a log, an error, an event or a metric.

use std::collections::HashSet;
use std::fmt;

/// So many bytes in a row from a secret are a quotation of it, and no coincidence.
const QUOTATION: usize = 10;

/// A key, token, pull secret, initdata or userData. It has no `Display`, and `Debug` hides it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// `text` without the words that quote this secret, also in part or with some of it escaped.
    pub fn redact(&self, text: &str) -> String {
        let length = QUOTATION.min(self.0.len()).max(1);
        let pieces: HashSet<&[u8]> = self.0.as_bytes().windows(length).collect();
        let mut quoted = vec![false; text.len()];
        for (at, window) in text.as_bytes().windows(length).enumerate() {
            if pieces.contains(window) {
                quoted[at..at + length].fill(true);
            }
        }
        let mut at = 0;
        let words = text.split(' ').map(|word| {
            let is_quoted = quoted[at..at + word.len()].contains(&true);
            at += word.len() + 1;
            if is_quoted { "<secret>" } else { word }
        });
        words.collect::<Vec<_>>().join(" ")
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// For `#[serde(with)]`, on a field whose struct goes only to the relay.
pub mod exposed {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Secret;

    pub fn serialize<S: Serializer>(secret: &Secret, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(secret.expose())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Secret, D::Error> {
        String::deserialize(from).map(Secret)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quotation_is_redacted_whole_cut_short_or_escaped() {
        let secret = Secret::from("Abc8Q~0123456789 abcdefghij");
        for quotation in ["'Abc8Q~0123456789 abcdefghij'", "Abc8Q~01234…", "s=Abc8Q%7E0123456789&"]
        {
            let redacted = secret.redact(&format!("bad é {quotation} given"));
            assert_eq!(redacted.replace("<secret> ", ""), "bad é given");
        }
        assert_eq!(Secret::from("pin").redact("the pin is bad"), "the <secret> is bad");
        assert_eq!(Secret::default().redact("as it  was"), "as it  was");
    }
}
