//! Reads a netlink dump without decoding it, so that what a library does not know hides no rule.

use std::collections::BTreeSet;
use std::io;

use nix::libc;
use rtnetlink::packet_core::{NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer};
use rtnetlink::sys::Socket;

/// Enough to name a few, however many there are.
const MAX_FOUND: usize = 64;

/// What `describe` says of each answer's payload. A kernel that lacks the feature has no such rules.
pub fn dump(
    protocol: isize,
    request: &[u8],
    describe: impl Fn(&[u8]) -> Option<String>,
) -> io::Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    let socket = match Socket::new(protocol) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => return Ok(found),
        socket => socket?,
    };
    socket.send(request, 0)?;
    while found.len() < MAX_FOUND {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                let status = message.payload().first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                return match i32::from_ne_bytes(*status).saturating_neg() {
                    0 | libc::EINVAL | libc::EOPNOTSUPP => Ok(found),
                    errno => Err(io::Error::from_raw_os_error(errno)),
                };
            }
            found.extend(describe(message.payload()));
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
    Ok(found)
}
