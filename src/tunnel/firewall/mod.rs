//! Finds the firewall rules of the calling thread's namespace, in both of the kernel's back ends, and
//! its IPsec policies.
//!
//! The tunnel takes frames before any of them applies.

mod dump;
mod ipsec;
mod legacy;
mod nftables;

use std::collections::BTreeSet;
use std::io;

/// A few words on each place that has rules.
pub fn rules() -> io::Result<BTreeSet<String>> {
    Ok(nftables::rules()?.into_iter().chain(legacy::rules()?).chain(ipsec::rules()?).collect())
}
