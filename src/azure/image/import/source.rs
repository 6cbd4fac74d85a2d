//! The image's file: whether it is a whole disk, and its contents a chunk at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;

use super::vhd;

/// The most that one request to blob storage may hold.
const CHUNK: u64 = 4 << 20;
const MIB: u64 = 1 << 20;
/// Azure's limit for an upload.
const SMALLEST: u64 = 20 * MIB;
/// A VHD's limit.
const LARGEST_GIB: u64 = 2040;
const GPT: &[u8] = b"EFI PART";

/// How files begin that hold a disk in another form.
const CONVERTIBLE: [(&str, &[u8]); 4] =
    [("qcow2", b"QFI\xfb"), ("VHDX", b"vhdxfile"), ("VMDK", b"KDMV"), ("dynamic VHD", vhd::COOKIE)];
/// Each with where its mark is.
const PACKED: [(&str, usize, &[u8]); 6] = [
    ("gzip", 0, b"\x1f\x8b"),
    ("xz", 0, b"\xfd7zXZ"),
    ("zstd", 0, b"\x28\xb5\x2f\xfd"),
    ("bzip2", 0, b"BZh"),
    ("zip", 0, b"PK\x03\x04"),
    ("tar", 257, b"ustar"),
];

/// Each completes a sentence that begins with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum BadFile {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not a regular file; save the image to one first")]
    NotRegular,
    #[error("is a {0} image; convert it with `qemu-img convert -O raw FILE podvm.raw`")]
    Convertible(&'static str),
    #[error("is packed with {0}; unpack it first")]
    Packed(&'static str),
    #[error("has no GPT, so it is no disk that a pod VM can boot; give a raw image or a fixed VHD")]
    NoDisk,
    #[error("is truncated: the end of its disk of {0} bytes is missing; copy or download it again")]
    Truncated(u64),
    #[error("is larger than the {LARGEST_GIB} GiB that an image may have")]
    TooLarge,
    #[error("has changed since the import began; run it again once the file is complete")]
    Changed,
}

pub struct Source {
    file: File,
    /// Without a VHD's footer.
    length: u64,
}

/// What a first reading has found.
pub struct Survey {
    /// Of the disk's contents, so a raw file and its VHD have the same.
    pub sha256: [u8; 32],
    /// Those that are not all zeros.
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Copy)]
pub struct Chunk {
    pub offset: u64,
    /// Pages that are in Azure are never sent again, so none may come from a file that has changed.
    checksum: u32,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, BadFile> {
        // Before it is opened, which for a pipe would wait.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(BadFile::NotRegular);
        }
        let mut source = Self { file: File::open(path)?, length: metadata.len() };
        let head: [u8; 1024] = source.read_at(0)?;
        if let Some((form, _)) = CONVERTIBLE.iter().find(|(_, mark)| head.starts_with(mark)) {
            return Err(BadFile::Convertible(form));
        }
        if !head[512..].starts_with(GPT) {
            let packed = PACKED.iter().find(|(_, at, mark)| head[*at..].starts_with(mark));
            return Err(packed.map_or(BadFile::NoDisk, |(form, ..)| BadFile::Packed(form)));
        }

        let before_footer = source.length.saturating_sub(vhd::FOOTER_BYTES as u64);
        match vhd::fixed_size(&source.read_at(before_footer)?) {
            Some(size) if size > before_footer => return Err(BadFile::Truncated(size)),
            Some(_) => source.length = before_footer,
            None => {}
        }
        // A GPT has a second header in the disk's last sector, and the first says where that is.
        let last_sector = head[512 + 32..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
        let size = last_sector.saturating_add(1).saturating_mul(512);
        if size > source.length || source.read_at::<8>(size - 512)? != GPT {
            return Err(BadFile::Truncated(size));
        }
        if source.length > LARGEST_GIB << 30 {
            return Err(BadFile::TooLarge);
        }
        Ok(source)
    }

    /// The size of the disk in Azure, which has zeros after the file's end.
    pub fn disk_bytes(&self) -> u64 {
        self.length.next_multiple_of(MIB).max(SMALLEST)
    }

    pub fn survey(&self) -> Result<Survey, BadFile> {
        let (mut hash, mut chunks) = (Context::new(&SHA256), Vec::new());
        for offset in (0..self.length).step_by(CHUNK as usize) {
            let bytes = self.read_chunk(offset)?;
            hash.update(&bytes[..CHUNK.min(self.length - offset) as usize]);
            if !is_zeros(&bytes) {
                chunks.push(Chunk { offset, checksum: checksum(&bytes) });
            }
        }
        let mut sha256 = [0; 32];
        sha256.copy_from_slice(hash.finish().as_ref());
        Ok(Survey { sha256, chunks })
    }

    pub fn read(&self, chunk: Chunk) -> Result<Bytes, BadFile> {
        let bytes = self.read_chunk(chunk.offset)?;
        if checksum(&bytes) == chunk.checksum { Ok(bytes.into()) } else { Err(BadFile::Changed) }
    }

    fn read_chunk(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; CHUNK.min(self.disk_bytes() - offset) as usize];
        self.fill(&mut bytes, offset).map(|()| bytes)
    }

    fn read_at<const N: usize>(&self, offset: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes, offset).map(|()| bytes)
    }

    /// Leaves alone the part of `bytes` that lies past the end.
    fn fill(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let count = self.length.saturating_sub(offset).min(bytes.len() as u64);
        self.file.read_exact_at(&mut bytes[..count as usize], offset)
    }
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|part| *part == ZEROS[..part.len()])
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    const SIZE: usize = 8192;

    fn raw() -> Vec<u8> {
        let mut disk = vec![0; SIZE];
        disk[512..520].copy_from_slice(GPT);
        disk[544] = 15;
        disk[SIZE - 512..][..8].copy_from_slice(GPT);
        disk
    }

    fn open(contents: &[u8]) -> (NamedTempFile, Result<Source, BadFile>) {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        let source = Source::open(file.path());
        (file, source)
    }

    #[test]
    fn a_raw_file_and_its_vhd_are_the_same_disk() {
        let vhd = [&raw()[..], &vhd::footer(SIZE as u64, &[1; 16])].concat();
        let [raw, vhd] = [raw(), vhd].map(|contents| open(&contents).1.unwrap());
        assert_eq!([raw.disk_bytes(), vhd.disk_bytes()], [SMALLEST; 2]);
        let survey = vhd.survey().unwrap();
        assert_eq!(raw.survey().unwrap().sha256, survey.sha256);
        assert!(is_zeros(&vhd.read(survey.chunks[0]).unwrap()[SIZE..]));
    }

    #[test]
    fn a_file_that_is_no_whole_disk_is_refused_with_the_fix() {
        let footer = vhd::footer(SIZE as u64 + 512, &[1; 16]);
        let mut endless = raw();
        endless[544..552].fill(0xff);
        for (contents, words) in [
            (b"QFI\xfb\0\0\0\x03".to_vec(), "qcow2 image; convert it with `qemu-img"),
            ([&footer[..], &raw()].concat(), "dynamic VHD"),
            (b"\xfd7zXZ\0".to_vec(), "xz; unpack"),
            (b"<html>Not found".to_vec(), "no GPT"),
            (Vec::new(), "no GPT"),
            (raw()[..SIZE - 1].to_vec(), "truncated"),
            (raw()[..600].to_vec(), "truncated"),
            // As a download leaves it that has reserved its space.
            ([&raw()[..4096], &[0; 4096]].concat(), "truncated"),
            ([&raw()[..], &footer].concat(), "truncated"),
            (endless, "truncated"),
        ] {
            let complaint = open(&contents).1.err().unwrap().to_string();
            assert!(complaint.contains(words), "{complaint}, and not {words}");
        }
        assert!(matches!(Source::open(Path::new("/dev/null")), Err(BadFile::NotRegular)));
    }

    #[test]
    fn nothing_is_read_from_a_file_that_has_changed() {
        let (file, source) = open(&raw());
        let source = source.unwrap();
        let chunk = source.survey().unwrap().chunks[0];
        file.as_file().write_all_at(b"x", 2000).unwrap();
        assert!(matches!(source.read(chunk), Err(BadFile::Changed)));
    }
}
