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

/// A few words on each place that has rules. Those for IPv6 alone count only if the pod has it.
pub fn rules(has_ipv6: bool) -> io::Result<BTreeSet<String>> {
    let mut found = nftables::rules(has_ipv6)?;
    found.extend(legacy::rules(&legacy::IPV4)?);
    if has_ipv6 {
        found.extend(legacy::rules(&legacy::IPV6)?);
    }
    found.extend(ipsec::rules()?);
    Ok(found)
}
