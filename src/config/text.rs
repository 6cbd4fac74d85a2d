//! Values as people type them. Each parser gives the clean value, or says what it expected.
//!
//! This file uses nothing else in the crate, so that it can be fuzzed by itself.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;

/// On failure, the words that complete "expected ...".
pub type Parsed<T> = Result<T, String>;

/// Strips what editors, shells and `echo` put around a value: white space, a byte order mark, and
/// matching quotes, straight or curly.
pub fn clean(text: &str) -> &str {
    const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let invisible = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    let mut text = text.trim_matches(invisible);
    // In `"a", "b"` the outer quotes are not a pair.
    while let Some(inner) = QUOTES.iter().find_map(|&(open, close)| {
        let inner = text.strip_prefix(open)?.strip_suffix(close)?;
        (!inner.contains(close)).then_some(inner)
    }) {
        text = inner.trim_matches(invisible);
    }
    text
}

/// The items of a list, cleaned. Commas and line breaks separate them; empty ones are dropped.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    // A YAML list that was put into a ConfigMap as text keeps its brackets.
    let inner = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    inner.unwrap_or(text).split([',', '\n']).map(clean).filter(|item| !item.is_empty())
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("true or false (or yes/no, on/off, 1/0)".into()),
    }
}

pub fn integer<T>(text: &str, range: RangeInclusive<T>) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    text.parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

/// One of a few words, whatever its case, spaces, hyphens and underscores.
pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let fold = |word: &str| word.replace([' ', '-', '_'], "").to_ascii_lowercase();
    let wanted = fold(text);
    let found = choices.iter().find(|(word, _)| fold(word) == wanted);
    found.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        format!("one of {}", words.join(", "))
    })
}

/// A duration such as `90s`, `1.5h` or `1h 30m`.
pub fn duration(text: &str) -> Parsed<Duration> {
    // Go's own limit. It also keeps "now plus a duration" from overflowing.
    const LONGEST: SignedDuration = SignedDuration::from_nanos(i64::MAX);
    match (text.parse::<u64>(), text.to_ascii_lowercase().parse::<SignedDuration>()) {
        (Ok(0), _) => Ok(Duration::ZERO),
        (Ok(number), _) => Err(format!("a duration with a unit, such as {number}s or {number}m")),
        (_, Ok(duration)) if duration > LONGEST => Err("a duration of under 292 years".into()),
        (_, duration) => duration.and_then(Duration::try_from).map_err(|_| {
            "a duration such as 90s, 1.5h or 1h30m (units, largest first: h, m, s, ms, us, ns)"
                .into()
        }),
    }
}

/// A region's programmatic name, from that or from its display name: `East US 2` is `eastus2`.
pub fn region(text: &str) -> Parsed<String> {
    // The portal and `az account list-locations` put the geography first: "(US) East US 2".
    let name = text.strip_prefix('(').and_then(|t| t.split_once(')'));
    let name = name.map_or(text, |(_, name)| name);
    let name = name.replace(char::is_whitespace, "").to_ascii_lowercase();
    if !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric()) {
        Ok(name)
    } else {
        Err("an Azure region, such as eastus2 or East US 2".into())
    }
}

/// A name that may stand in a URL's path as it is: letters, digits and the given punctuation.
pub fn name(text: &str, punctuation: &str, longest: usize) -> Option<String> {
    let allowed = |c: char| c.is_alphanumeric() || punctuation.contains(c);
    let fits = (1..=longest).contains(&text.chars().count());
    (fits && text.chars().all(allowed) && !text.ends_with('.')).then(|| text.to_owned())
}

/// What Azure's 50 tags leave beside the daemon's own eight.
pub const MAX_TAGS: usize = 42;

/// `name=value` pairs that Azure would accept. Of two with one name, the later wins.
pub fn tags(text: &str) -> Parsed<BTreeMap<String, String>> {
    let mut tags = BTreeMap::<String, String>::new();
    for item in items(text) {
        let (name, value) = tag(item)?;
        // Azure's tag names ignore case.
        tags.retain(|earlier, _| earlier.to_lowercase() != name.to_lowercase());
        tags.insert(name.to_owned(), value.to_owned());
    }
    if tags.len() > MAX_TAGS {
        return Err(format!(
            "at most {MAX_TAGS} tags: Azure allows 50, and the others are the daemon's own"
        ));
    }
    Ok(tags)
}

fn tag(item: &str) -> Parsed<(&str, &str)> {
    const FORBIDDEN: [char; 7] = ['<', '>', '%', '&', '\\', '?', '/'];
    let (name, value) = item
        .split_once('=')
        .map(|(name, value)| (clean(name), clean(value)))
        .ok_or_else(|| format!("name=value pairs, but {item:?} has no \"=\""))?;
    if name.is_empty() {
        Err(format!("a name before the \"=\" in {item:?}"))
    } else if item.contains(char::is_control) {
        Err(format!("no control character in {item:?}"))
    } else if let Some(c) = name.chars().find(|c| FORBIDDEN.contains(c)) {
        Err(format!("no {c:?} in the tag name {name:?}: Azure refuses < > % & \\ ? /"))
    } else if name.chars().count() > 512 {
        Err("tag names of at most 512 characters, which is Azure's limit".into())
    } else if value.chars().count() > 256 {
        Err(format!("at most 256 characters, which is Azure's limit, in the tag {name:?}"))
    } else {
        Ok((name, value))
    }
}

/// Replaces `$NAME` and `${NAME}`. A variable that is not set is an error, not an empty string.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Parsed<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let (name, after) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}').ok_or("a \"}\" to close \"${\"")?,
            None => {
                let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                after.split_at(end.unwrap_or(after.len()))
            }
        };
        if name.is_empty() {
            expanded.push('$');
        } else {
            expanded += &lookup(name).ok_or_else(|| format!("the variable {name:?} to be set"))?;
        }
        rest = after;
    }
    Ok(expanded + rest)
}

/// The text of a file, whether it was saved as UTF-8, with a byte order mark, or as UTF-16 (which
/// is what `>` writes in Windows PowerShell). Line ends become `\n`.
pub fn decode(bytes: &[u8]) -> Parsed<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed && !text.contains('\0'))
        .then_some(text)
        .map(|text| text.replace("\r\n", "\n").replace('\r', "\n"))
        .ok_or_else(|| "a text file in UTF-8, or in UTF-16 with a byte order mark".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_takes_only_what_surrounds_a_value() {
        for typed in [" a b\r\n", "\"a b\"", "' a b '\n", "“a b”", "\u{feff}'\"a b\"'"] {
            assert_eq!(clean(typed), "a b");
        }
        for whole in ["\"", "it's", "\"a\", \"b\""] {
            assert_eq!(clean(whole), whole);
        }
    }

    #[test]
    fn lists_lose_their_padding() {
        for typed in ["a, b,", ",a,,b", "\"a\", 'b'", "[a, b]", "a\r\nb"] {
            assert_eq!(items(typed).collect::<Vec<_>>(), ["a", "b"]);
        }
    }

    #[test]
    fn a_duration_has_units_and_no_sign_but_plus() {
        for (typed, millis) in [
            ("0", 0),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("1H 30 M", 5_400_000),
            ("+0.5s", 500),
            ("4ms1000µs2000000ns", 7),
        ] {
            assert_eq!(duration(typed), Ok(Duration::from_millis(millis)), "{typed}");
        }
        for bad in ["", "300", "1.5", "-5m", "m", ".s", "1h30", "1.2.3s", "1d", "2562048h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn regions_may_be_display_names() {
        for typed in ["eastus2", "East US 2", "(US) East US 2", "EASTUS2"] {
            assert_eq!(region(typed).unwrap(), "eastus2");
        }
        assert!(region("eastus2/../westus").is_err());
    }

    #[test]
    fn the_later_of_two_tags_wins_whatever_its_case() {
        let parsed = tags("Team = a, url=x=y, team=b, empty=,").unwrap();
        let pairs: Vec<_> = parsed.iter().map(|(k, v)| (&**k, &**v)).collect();
        assert_eq!(pairs, [("empty", ""), ("team", "b"), ("url", "x=y")]);
    }

    #[test]
    fn tags_stop_at_azures_limits() {
        let many = |count| (0..count).map(|n| format!("t{n}=x,")).collect::<String>();
        let long = |name, value| format!("{}={}", "n".repeat(name), "é".repeat(value));
        assert!(tags(&many(42)).is_ok() && tags(&long(512, 256)).is_ok());
        for bad in [many(43), long(513, 1), long(1, 257), long(0, 1)] {
            assert!(tags(&bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn variables_expand_or_fail() {
        let home = |name: &str| (name == "HOME").then(|| "/root".to_owned());
        assert_eq!(expand("$HOME/a${HOME}b$", home).unwrap(), "/root/a/rootb$");
        assert!(expand("$HOM/a", home).is_err() && expand("${HOME", home).is_err());
    }

    #[test]
    fn files_may_come_from_windows() {
        for bytes in [&b"\xef\xbb\xbfa\r\n"[..], b"\xff\xfea\0\r\0\n\0", b"\xfe\xff\0a\0\n"] {
            assert_eq!(decode(bytes).unwrap(), "a\n");
        }
        assert!(decode(b"a\0\n\0").is_err() && decode(b"\xff\xfea").is_err());
    }
}
