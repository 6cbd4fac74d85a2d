//! IPsec policies, which encrypt or block what they select.

use std::collections::BTreeSet;
use std::io;

use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer};
use rtnetlink::sys::protocols::NETLINK_XFRM;

use super::dump::dump;

/// `XFRM_MSG_GETPOLICY`.
const GET_POLICY: u16 = 0x15;

pub fn rules() -> io::Result<BTreeSet<String>> {
    // A bare header.
    let mut request = [0; 16];
    let mut header = NetlinkBuffer::new(&mut request);
    header.set_length(16);
    header.set_message_type(GET_POLICY);
    header.set_flags(NLM_F_REQUEST | NLM_F_DUMP);
    dump(NETLINK_XFRM, &request, |_| Some("an IPsec policy (ip xfrm)".to_owned()))
}
