//! Initdata: the TOML document with a pod's policy and attestation settings.
//!
//! Its digest is attested, so the text is checked but never rewritten. It may hold secrets, so no
//! error quotes it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};
use serde::Deserialize;

use crate::secret::Secret;

/// A valid document in the form that the VM reads: base64 of gzip.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Initdata(Secret);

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
}

/// As strict as the VM's parser, which would otherwise fail where nobody can see it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    algorithm: String,
    #[serde(rename = "version")]
    _version: String,
    #[serde(rename = "data")]
    _data: BTreeMap<String, String>,
}

impl Initdata {
    pub(super) fn from_toml(toml: &Secret) -> Result<Self, Invalid> {
        check(toml.expose())?;
        let mut gzip = Vec::new();
        GzEncoder::new(toml.expose().as_bytes(), Compression::best()).read_to_end(&mut gzip)?;
        Ok(Self(BASE64_STANDARD.encode(gzip).into()))
    }

    pub(super) fn encoded(&self) -> &str {
        self.0.expose()
    }
}

/// Reads the encoded form, which may be wrapped over several lines.
impl FromStr for Initdata {
    type Err = Invalid;

    fn from_str(encoded: &str) -> Result<Self, Invalid> {
        let encoded: String = encoded.split_ascii_whitespace().collect();
        let gzip = BASE64_STANDARD.decode(&encoded).or(Err(Invalid::Base64))?;
        check(&io::read_to_string(MultiGzDecoder::new(&gzip[..]))?)?;
        Ok(Self(encoded.into()))
    }
}

fn check(toml: &str) -> Result<(), Invalid> {
    if toml.starts_with('\u{feff}') {
        return Err(Invalid::ByteOrderMark);
    }
    let document: Document = toml::from_str(toml).map_err(|error| {
        let before = toml.bytes().take(error.span().unwrap_or_default().start);
        Invalid::Toml { line: 1 + before.filter(|&byte| byte == b'\n').count() }
    })?;
    match document.algorithm.as_str() {
        "sha256" | "sha384" | "sha512" => Ok(()),
        _ => Err(Invalid::Algorithm),
    }
}
