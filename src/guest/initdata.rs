//! Initdata: the TOML document with a pod's policy and attestation settings.
//!
//! Its digest is attested, so the text is checked but never rewritten. It may hold secrets, so no
//! error quotes it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};
use serde::Deserialize;
use toml_parser::lexer::TokenKind;

use crate::secret::Secret;

/// As much as a shim can send. A policy from `genpolicy` has about 60 kB.
const MAX_TEXT: usize = 4 << 20;
/// Well above what fits in userData, whose own refusal says more. It bounds the work of compressing.
const MAX_GZIP: usize = 128 << 10;
/// For brackets within brackets, and for the parts of a dotted key. Real documents need two.
const MAX_DEPTH: usize = 8;
/// Keys, parts of keys, tables and array elements. The parser needs up to 1 KiB for each.
const MAX_ITEMS: usize = 10_000;

/// A valid document in the form that the VM reads: base64 of gzip.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Initdata {
    encoded: Secret,
    has_aa_config: bool,
    policy: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("it is not padded base64; encode the TOML with `gzip | base64 -w0`")]
    Base64,
    #[error("it is not gzipped text ({0}); encode the TOML with `gzip | base64 -w0`")]
    Gzip(#[from] io::Error),
    #[error(
        "line {line} is not TOML 1.0 with the strings `algorithm` and `version` and a [data] table of \
         strings"
    )]
    Toml { line: usize },
    #[error("`algorithm` must be \"sha256\", \"sha384\" or \"sha512\"")]
    Algorithm,
    #[error("it begins with a byte order mark, which the VM cannot read; save it as plain UTF-8")]
    ByteOrderMark,
    #[error("it is over {MAX_TEXT} bytes of text; shorten it")]
    TooLong,
    #[error(
        "it is over {MAX_GZIP} bytes when gzipped, which is far more than userData holds; shorten it"
    )]
    Incompressible,
    #[error(
        "line {line} nests more than {MAX_DEPTH} deep; it needs only a [data] table of strings"
    )]
    TooDeep { line: usize },
    #[error("it has over {MAX_ITEMS} keys and values; it needs only a [data] table of strings")]
    TooManyItems,
}

/// As strict as the VM's parser, which would otherwise fail where nobody can see it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    algorithm: String,
    #[serde(rename = "version")]
    _version: String,
    data: BTreeMap<String, String>,
}

impl Initdata {
    fn new(document: &Document, encoded: String) -> Self {
        let digest = |text: &String| BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
        Self {
            encoded: encoded.into(),
            has_aa_config: document.data.contains_key("aa.toml"),
            policy: document.data.get("policy.rego").map(digest),
        }
    }

    /// Reads a pod's annotation as the shim sends it. At the limits this is too slow for the runtime.
    pub fn from_toml(toml: &Secret) -> Result<Self, Invalid> {
        let document = check(toml.expose())?;
        let mut gzip = Vec::new();
        let encoder = GzEncoder::new(toml.expose().as_bytes(), Compression::best());
        if encoder.take(MAX_GZIP as u64 + 1).read_to_end(&mut gzip)? > MAX_GZIP {
            return Err(Invalid::Incompressible);
        }
        Ok(Self::new(&document, BASE64_STANDARD.encode(gzip)))
    }

    pub fn encoded(&self) -> &str {
        self.encoded.expose()
    }

    /// The image starts the attestation agent when its file appears, the data hub when that agent
    /// listens, and kata-agent when the hub does. Only a VM with no initdata at all gets a stand-in.
    pub fn has_aa_config(&self) -> bool {
        self.has_aa_config
    }

    /// Tells its agent policy from others, if it has one.
    pub fn policy(&self) -> Option<u64> {
        self.policy
    }
}

/// Reads the encoded form, which may be wrapped over several lines.
impl FromStr for Initdata {
    type Err = Invalid;

    fn from_str(encoded: &str) -> Result<Self, Invalid> {
        let encoded: String = encoded.split_ascii_whitespace().collect();
        let gzip = BASE64_STANDARD.decode(&encoded).or(Err(Invalid::Base64))?;
        let toml = MultiGzDecoder::new(&gzip[..]).take(MAX_TEXT as u64 + 1);
        Ok(Self::new(&check(&io::read_to_string(toml)?)?, encoded))
    }
}

fn check(toml: &str) -> Result<Document, Invalid> {
    if toml.starts_with('\u{feff}') {
        return Err(Invalid::ByteOrderMark);
    }
    if toml.len() > MAX_TEXT {
        return Err(Invalid::TooLong);
    }
    check_shape(toml)?;
    let document: Document = toml::from_str(toml).map_err(|error| Invalid::Toml {
        line: line_at(toml, error.span().unwrap_or_default().start),
    })?;
    match document.algorithm.as_str() {
        "sha256" | "sha384" | "sha512" => Ok(document),
        _ => Err(Invalid::Algorithm),
    }
}

/// The parser builds the whole tree, by recursion, before any of our types sees it. So its size and
/// depth are measured first, on tokens, which takes no memory.
fn check_shape(toml: &str) -> Result<(), Invalid> {
    let (mut items, mut brackets, mut key_parts) = (0, 0_usize, 1);
    for token in toml_parser::Source::new(toml).lex() {
        match token.kind() {
            TokenKind::Dot => key_parts += 1,
            TokenKind::Equals | TokenKind::Comma => key_parts = 1,
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => brackets += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                brackets = brackets.saturating_sub(1);
                continue;
            }
            TokenKind::Newline => {
                key_parts = 1;
                continue;
            }
            _ => continue,
        }
        items += 1;
        if items > MAX_ITEMS {
            return Err(Invalid::TooManyItems);
        }
        if brackets.max(key_parts) > MAX_DEPTH {
            return Err(Invalid::TooDeep { line: line_at(toml, token.span().start()) });
        }
    }
    Ok(())
}

fn line_at(toml: &str, offset: usize) -> usize {
    1 + toml.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
