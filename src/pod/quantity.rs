//! Kubernetes' quantities, such as `500m`, `1.5Gi` and `129e6`.

use std::ops::Add;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;

use crate::printable::shorten;

const MIB: u128 = 1 << 20;

/// An amount in thousandths, rounded up as Kubernetes does. Sums stop at the largest value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(u128);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 500m or 4Gi")]
pub struct InvalidQuantity(String);

impl Quantity {
    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// In whole units, rounded up.
    pub fn count(self) -> u32 {
        self.0.div_ceil(1000).try_into().unwrap_or(u32::MAX)
    }

    pub fn bytes(self) -> u64 {
        self.0.div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }

    /// A number of bytes in whole MiB, rounded up.
    pub fn mebibytes(self) -> u64 {
        self.0.div_ceil(1000 * MIB).try_into().unwrap_or(u64::MAX)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        thousandths(text.trim()).map(Self).ok_or_else(|| InvalidQuantity(shorten(text, 40)))
    }
}

fn thousandths(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..).find(|it| *it.0 == suffix);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let decimal = decimal.iter().zip(-3..).find(|it| *it.0 == suffix);
    let (factor, exponent): (u128, i64) = match (binary, decimal) {
        (Some((_, power)), _) => (1 << (10 * power), 0),
        (_, Some((_, power))) => (1, 3 * power),
        _ => (1, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let exponent = exponent + 3 - i64::try_from(fraction.len()).ok()?;
    let scale = 10_u128.saturating_pow(exponent.unsigned_abs().try_into().ok()?);
    let digits = digits.saturating_mul(factor);
    Some(if exponent < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) })
}

/// The API server writes text. People also write plain numbers.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_kubernetes_is_read_and_rounded_up() {
        for (text, thousandths) in [
            ("0", 0),
            ("2", 2000),
            ("+.5", 500),
            ("1500m", 1500),
            ("100u", 1),
            ("1k", 1_000_000),
            ("129e6", 129_000_000_000),
            ("1E-3", 1),
            ("1E", 10_u128.pow(21)),
            ("1.5Gi", 1536 * MIB * 1000),
            ("9e999", u128::MAX),
        ] {
            assert_eq!(text.parse::<Quantity>().unwrap(), Quantity(thousandths), "{text}");
        }
        assert_eq!("1G".parse::<Quantity>().unwrap().mebibytes(), 954);
        assert_eq!("1001m".parse::<Quantity>().unwrap().count(), 2);
    }

    #[test]
    fn what_kubernetes_refuses_is_no_quantity() {
        for text in ["", "Gi", "-1", "4GB", "4gi", "4 Gi", "1,5", "1.2.3", "1e", "1K"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
