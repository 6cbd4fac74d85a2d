//! The little of nftables that our tables need, over netlink.

pub mod expression;
mod request;
mod transaction;

use std::io;

use netlink_packet_netfilter::nftables::{
    NfTablesMessage, RuleAttribute, RuleMessage, SetElementList, SetElementMessage,
};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterProtoFamily};
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::packet_core::{NLM_F_DUMP, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

pub use self::request::request;
pub use self::transaction::{Hook, Transaction};

/// A transaction is one datagram, and a socket's usual buffer takes a little more than this.
const USUAL_BUFFER: usize = 200_000;
/// `NFTA_SET_ELEM_LIST_ELEMENTS`.
const ELEMENTS: u16 = 3;

/// It stays with the namespace in which it was opened. Closing it after a change waits for the
/// kernel's next grace period, which takes tens of milliseconds.
pub struct Nftables(Socket);

impl Nftables {
    pub fn open() -> io::Result<Self> {
        let socket = Socket::new(NETLINK_NETFILTER)?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// All of it takes effect at once, or none.
    pub fn commit(&self, transaction: Transaction) -> io::Result<()> {
        let bytes = transaction.finish();
        if bytes.len() > USUAL_BUFFER {
            setsockopt(&self.0, sockopt::SndBufForce, &bytes.len())?;
        }
        self.exchange(&bytes, |_| {})
    }

    /// Of a table of the family `ip`.
    pub fn count_rules(&self, table: &str) -> io::Result<usize> {
        let attributes = vec![RuleAttribute::Table(table.into())];
        self.count(NfTablesMessage::GetRule(RuleMessage { attributes }), |_| 1)
    }

    pub fn count_elements(&self, table: &str, set: &str) -> io::Result<usize> {
        let attributes = vec![SetElementList::Table(table.into()), SetElementList::Set(set.into())];
        self.count(NfTablesMessage::GetSetElement(SetElementMessage { attributes }), |reply| {
            let attributes = NlasIterator::new(reply.get(4..).unwrap_or_default());
            let lists = attributes.map_while(Result::ok).filter(|it| it.kind() == ELEMENTS);
            lists.map(|list| NlasIterator::new(list.value()).map_while(Result::ok).count()).sum()
        })
    }

    fn count(&self, query: NfTablesMessage, count: impl Fn(&[u8]) -> usize) -> io::Result<usize> {
        let header = NetfilterHeader::new(NetfilterProtoFamily::IPv4, 0, 0);
        let mut total = 0;
        self.exchange(&request(header, query, NLM_F_DUMP), |reply| total += count(reply))?;
        Ok(total)
    }

    /// The kernel works within `send` and `recv`, so an empty queue means that it has finished.
    /// Every reply is read, or the next request would get those that are left.
    fn exchange(&self, request: &[u8], mut read: impl FnMut(&[u8])) -> io::Result<()> {
        self.0.send(request, 0)?;
        let mut outcome = Ok(());
        loop {
            let datagram = match self.0.recv_from_full() {
                Ok((datagram, _)) => datagram,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return outcome,
                // More of a transaction's messages failed than the queue holds.
                Err(error) if error.raw_os_error() == Some(nix::libc::ENOBUFS) => continue,
                Err(error) => return Err(error),
            };
            let mut rest = &datagram[..];
            while let Ok(message) = NetlinkBuffer::new_checked(rest) {
                if !matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    read(message.payload());
                } else if let Some(&status) = message.payload().first_chunk()
                    && let errno @ 1.. = i32::from_ne_bytes(status).saturating_neg()
                {
                    outcome = outcome.and(Err(io::Error::from_raw_os_error(errno)));
                }
                let length = (message.length() as usize).next_multiple_of(4);
                rest = rest.get(length..).unwrap_or_default();
            }
        }
    }
}
