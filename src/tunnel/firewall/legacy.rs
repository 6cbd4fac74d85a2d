//! `iptables-legacy`, whose tables are read whole through a socket option, as `ip_tables.h` lays out.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use socket2::{Domain, Socket, Type};

/// What `iptables` and `ip6tables` differ in.
pub struct Family {
    name: &'static str,
    domain: Domain,
    level: i32,
    /// Where an entry says where its target and the next entry are.
    offsets_at: usize,
}

pub const IPV4: Family =
    Family { name: "ip", domain: Domain::IPV4, level: libc::SOL_IP, offsets_at: 88 };
pub const IPV6: Family =
    Family { name: "ip6", domain: Domain::IPV6, level: libc::SOL_IPV6, offsets_at: 140 };

const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
const NAME_LEN: usize = 32;
const INFO_LEN: usize = 84;
const ENTRIES_AT: usize = 40;
/// A larger table has rules in any case.
const MAX_TABLE: usize = 1 << 20;

pub fn rules(family: &Family) -> io::Result<BTreeSet<String>> {
    let name = family.name;
    // Asking for a table that is not listed there would create it.
    let tables = match fs::read_to_string(format!("/proc/thread-self/net/{name}_tables_names")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
        tables => tables?,
    };
    let mut found = BTreeSet::new();
    for table in tables.lines() {
        let targets = match read(family, table)? {
            Some(entries) => targets(family, entries.get(ENTRIES_AT..).unwrap_or_default()),
            None => vec!["rules".to_owned()],
        };
        found.extend(targets.iter().map(|target| format!("{name}tables-legacy {table} {target}")));
    }
    Ok(found)
}

/// `None` if the table is too large.
fn read(family: &Family, table: &str) -> io::Result<Option<Vec<u8>>> {
    let socket = Socket::new(family.domain, Type::DGRAM, None)?;
    let request = |len| {
        let mut request: Vec<u8> = table.bytes().take(NAME_LEN - 1).collect();
        request.resize(len, 0);
        request
    };
    let info = exchange(&socket, family.level, GET_INFO, request(INFO_LEN))?;
    let size = *info.last_chunk().unwrap_or(&[0; 4]);
    let len = u32::from_ne_bytes(size) as usize;
    if len > MAX_TABLE {
        return Ok(None);
    }
    let mut entries = request(ENTRIES_AT + len);
    entries[NAME_LEN..NAME_LEN + size.len()].copy_from_slice(&size);
    exchange(&socket, family.level, GET_ENTRIES, entries).map(Some)
}

/// The kernel reads the request from the buffer, and writes its answer over it.
#[allow(
    unsafe_code,
    reason = "no crate that we use wraps a socket option that is read and written"
)]
fn exchange(socket: &Socket, level: i32, option: i32, mut buffer: Vec<u8>) -> io::Result<Vec<u8>> {
    let (fd, start) = (socket.as_raw_fd(), buffer.as_mut_ptr().cast());
    let mut len = buffer.len() as libc::socklen_t;
    // SAFETY: the kernel touches at most `len` bytes of `buffer`, for which any bytes are valid.
    Errno::result(unsafe { libc::getsockopt(fd, level, option, start, &raw mut len) })?;
    Ok(buffer)
}

/// What the rules and policies do, other than accept a packet or move between chains.
fn targets(family: &Family, mut entries: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    while let Some((target, rest)) = split_entry(entries, family.offsets_at) {
        found.extend(effect(target));
        entries = rest;
    }
    found
}

/// The first entry's target, and the entries after it.
fn split_entry(entries: &[u8], offsets_at: usize) -> Option<(&[u8], &[u8])> {
    let offset =
        |at: usize| Some(usize::from(u16::from_ne_bytes(*entries.get(at..)?.first_chunk()?)));
    let (target, next) = (offset(offsets_at)?, offset(offsets_at + 2).filter(|next| *next > 0)?);
    Some((entries.get(target..next)?, entries.get(next..)?))
}

fn effect(target: &[u8]) -> Option<String> {
    const DROP: i32 = -1;
    const QUEUE: i32 = -4;
    match CStr::from_bytes_until_nul(target.get(2..)?).ok()?.to_bytes() {
        // The head of a chain, or the table's end.
        b"ERROR" => None,
        // A verdict.
        b"" => match i32::from_ne_bytes(*target.get(32..)?.first_chunk()?) {
            DROP => Some("DROP".into()),
            QUEUE => Some("QUEUE".into()),
            _ => None,
        },
        name => Some(String::from_utf8_lossy(name).into_owned()),
    }
}
