//! A disk that is filled through blob storage: its link, its pages, and the check as it is closed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{Context, SHA256};
use http::Method;
use serde_json::{Value, json};

use super::Phase;
use crate::sim::arm::faults::Failure;
use crate::sim::arm::id::Id;
use crate::sim::arm::names::SIGNATURE;
use crate::sim::arm::operations::Kind;
use crate::sim::arm::state::State;
use crate::sim::arm::wire::{Answer, Refusal, Reply, Request, require};

const PAGE: u64 = 512;
const MIB: u64 = 1 << 20;

pub enum Upload {
    Open(Blob),
    /// With the SHA-256 of its contents.
    Closed(String),
}

pub struct Blob {
    /// With the footer.
    size: u64,
    file: File,
    /// The end of each write, by its start.
    written: BTreeMap<u64, u64>,
    has_link: bool,
}

fn broken(error: io::Error) -> Refusal {
    Refusal::new(500, "InternalError", format!("The simulator cannot keep the pages: {error}."))
}

impl Upload {
    pub fn new(size: u64) -> Result<Self, Refusal> {
        require(size > 20 * MIB && size < 4 << 40 && size % MIB == PAGE, || {
            let message = "The size must be whole MiB, at least 20, and 512 bytes for the footer.";
            Refusal::invalid("uploadSizeBytes", message)
        })?;
        let file = tempfile::tempfile().map_err(broken)?;
        file.set_len(size).map_err(broken)?;
        Ok(Self::Open(Blob { size, file, written: BTreeMap::new(), has_link: false }))
    }

    /// The disk's state, until it is closed.
    pub fn state(&self) -> Option<&'static str> {
        let Self::Open(blob) = self else { return None };
        Some(if blob.has_link { "ActiveUpload" } else { "ReadyToUpload" })
    }
}

impl Blob {
    fn write(&mut self, request: &Request) -> Answer {
        let range = request.header("x-ms-range").and_then(|range| {
            let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
            Some((first.parse::<u64>().ok()?, last.parse::<u64>().ok()?.checked_add(1)?))
        });
        let length = request.body.len() as u64;
        let fits = |&(start, end): &(u64, u64)| {
            start % PAGE == 0 && end % PAGE == 0 && end.checked_sub(start) == Some(length)
        };
        let range = range.filter(fits).filter(|(_, end)| *end <= self.size && length <= 4 * MIB);
        let (start, end) =
            range.ok_or_else(|| Refusal::new(416, "InvalidPageRange", "The range is invalid."))?;
        require(request.header("x-ms-page-write") == Some("update"), || request.unsupported())?;
        self.file.write_all_at(&request.body, start).map_err(broken)?;
        self.written.entry(start).and_modify(|old| *old = end.max(*old)).or_insert(end);
        Ok(Reply::empty(201))
    }

    fn page_list(&self) -> String {
        let mut ranges = Vec::<(u64, u64)>::new();
        for (&start, &end) in &self.written {
            match ranges.last_mut() {
                Some((_, last)) if start <= *last => *last = end.max(*last),
                _ => ranges.push((start, end)),
            }
        }
        let element = |(start, end): (u64, u64)| {
            format!("<PageRange><Start>{start}</Start><End>{}</End></PageRange>", end - 1)
        };
        format!("<PageList>{}</PageList>", String::from_iter(ranges.into_iter().map(element)))
    }

    /// Checks that it is a fixed VHD, and returns the SHA-256 of all before the footer.
    fn close(&self) -> Result<String, Refusal> {
        let (mut footer, size) = ([0; PAGE as usize], self.size - PAGE);
        self.file.read_exact_at(&mut footer, size).map_err(broken)?;
        let sum = |bytes: &[u8]| bytes.iter().map(|byte| u32::from(*byte)).sum::<u32>();
        let is_sound = footer.starts_with(b"conectix")
            && footer[48..56] == size.to_be_bytes()
            && footer[60..64] == [0, 0, 0, 2]
            && footer[64..68] == (!(sum(&footer) - sum(&footer[64..68]))).to_be_bytes();
        require(is_sound, || Refusal::new(400, "InvalidVhd", "The disk is not a fixed VHD."))?;

        let (mut hash, mut buffer) = (Context::new(&SHA256), vec![0; MIB as usize]);
        for offset in (0..size).step_by(buffer.len()) {
            self.file.read_exact_at(&mut buffer, offset).map_err(broken)?;
            hash.update(&buffer);
        }
        Ok(hash.finish().as_ref().iter().fold(String::new(), |hex, it| format!("{hex}{it:02x}")))
    }
}

impl State {
    fn open_blob(&mut self, id: &Id) -> Result<(&str, &mut Blob), Refusal> {
        let disk = self.disks.get_mut(id).ok_or_else(|| Refusal::no_resource(id.as_str()))?;
        match &mut disk.upload {
            Some(Upload::Open(blob)) if disk.phase == Phase::Succeeded => Ok((&disk.uid, blob)),
            _ => Err(Refusal::not_allowed(format!("Disk {} takes no upload.", id.name()))),
        }
    }

    pub fn begin_access(&mut self, request: &Request, id: &Id, failure: Option<Failure>) -> Answer {
        let body: Value = request.json()?;
        require(body["access"] == "Write" && body["durationInSeconds"].is_u64(), || {
            Refusal::invalid("grantAccessData", "An upload needs Write access, and a duration.")
        })?;
        let (uid, blob) = self.open_blob(id)?;
        blob.has_link |= failure.is_none();
        let link = format!("{}/uploads/{uid}/abcd?sr=b&sig={SIGNATURE}", request.origin);
        let operation = self.briefly(Kind::Disk, failure, |_| {});
        self.set_output(&operation, json!({ "accessSAS": link }));
        Ok(self.announce(Reply::empty(202), request, &operation))
    }

    pub fn end_access(&mut self, request: &Request, id: &Id, failure: Option<Failure>) -> Answer {
        let (sha256, id) = (self.open_blob(id)?.1.close()?, id.clone());
        if let Some(disk) = self.disks.get_mut(&id).filter(|_| failure.is_none()) {
            disk.phase = Phase::Updating;
        }
        let operation = self.briefly(Kind::Disk, failure, move |state| {
            if let Some(disk) = state.disks.get_mut(&id) {
                (disk.phase, disk.upload) = (Phase::Succeeded, Some(Upload::Closed(sha256)));
            }
        });
        Ok(self.announce(Reply::empty(202), request, &operation))
    }

    /// Answers as blob storage.
    pub fn serve_upload(&mut self, request: &Request, uid: &str) -> Reply {
        if request.header("authorization").is_some() {
            self.violations.push("a token was sent to blob storage".into());
        }
        let disk = self.disks.values_mut().find(|disk| disk.uid == uid);
        let is_signed = request.param("sig") == Some(SIGNATURE);
        let blob = match disk.and_then(|disk| disk.upload.as_mut()) {
            Some(Upload::Open(blob)) if blob.has_link && is_signed => blob,
            _ => return Reply::empty(403),
        };
        match (&request.method, request.param("comp")) {
            (&Method::PUT, Some("page")) => blob.write(request).unwrap_or_else(Reply::from),
            (&Method::GET, Some("pagelist")) => Reply::text(200, blob.page_list()),
            _ => request.unsupported().into(),
        }
    }
}
