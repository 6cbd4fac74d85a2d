//! Requests to the kernel's netfilter, as they go on its netlink socket.

use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner};
use rtnetlink::packet_core::{NLM_F_REQUEST, NetlinkMessage};

pub fn request(
    header: NetfilterHeader,
    content: impl Into<NetfilterMessageInner>,
    flags: u16,
) -> Vec<u8> {
    let mut message = NetlinkMessage::from(NetfilterMessage::new(header, content));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    bytes
}
