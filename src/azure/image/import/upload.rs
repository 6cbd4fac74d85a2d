//! Fills a disk that was made for an upload, through its signed link to blob storage.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::error::Error;
use super::resource::Resource;
use super::source::{Chunk, Source, Survey, is_zeros};
use super::vhd;
use crate::azure::{self, Arm, Request};
use crate::clock;

const STORAGE_API: &str = "2020-10-02";
const LINK_SECONDS: u32 = 24 * 3600;
const LINK_POLL_INTERVAL: Duration = Duration::from_secs(3);
const CHUNKS_AT_ONCE: usize = 4;
/// A shorter stretch of zeros is not worth another request.
const BLOCK: usize = 256 << 10;
/// Enough for all chunks at once over a line of 256 kbit/s.
const WRITE_LIMIT: Duration = Duration::from_secs(600);

/// Writes what the disk lacks, and closes it. `progress` is told how many chunks are done.
///
/// The footer goes last and Azure closes no disk without one, so a closed disk is complete.
pub async fn fill(
    disk: &Resource<'_>,
    source: &Source,
    survey: &Survey,
    progress: impl Fn(usize),
) -> Result<(), Error> {
    let blob = Blob { arm: disk.arm, url: open(disk).await? };
    // Without the list, an upload that was interrupted only takes longer.
    let present = blob.written().await.unwrap_or_default();
    let write = async |chunk: &Chunk| {
        for (offset, bytes) in runs(chunk.offset, &source.read(*chunk)?) {
            let end = offset + bytes.len() as u64;
            if !present.iter().any(|range| range.start <= offset && end <= range.end) {
                blob.write(offset, bytes).await?;
            }
        }
        Ok::<_, Error>(())
    };
    let mut writes = stream::iter(&survey.chunks).map(write).buffer_unordered(CHUNKS_AT_ONCE);
    let mut done = 0;
    while writes.try_next().await?.is_some() {
        done += 1;
        progress(done);
    }

    let id = survey.sha256.first_chunk().unwrap_or(&[0; 16]);
    let footer = vhd::footer(source.disk_bytes(), id);
    blob.write(source.disk_bytes(), footer.to_vec().into()).await?;
    close(disk).await
}

/// Azure may refuse to close a disk twice, as when its first answer was lost. So the disk decides.
async fn close(disk: &Resource<'_>) -> Result<(), Error> {
    let path = format!("{}/endGetAccess", disk.id);
    let Err(error) = disk.change(Request::new(Method::POST, "close_upload", path, disk.api)).await
    else {
        return Ok(());
    };
    match disk.read().await {
        Ok(Some(document)) if document["properties"]["diskState"] == "Unattached" => Ok(()),
        _ => Err(error),
    }
}

/// Asks for the link. Azure gives another for as long as the disk has not been closed.
async fn open(disk: &Resource<'_>) -> Result<Url, azure::Error> {
    #[derive(Deserialize)]
    struct Access {
        #[serde(rename = "accessSAS")]
        link: String,
    }
    let body = json!({"access": "Write", "durationInSeconds": LINK_SECONDS});
    let request =
        Request::put("open_upload", format!("{}/beginGetAccess", disk.id), disk.api, body);
    let call = request.call.clone();
    let no_link =
        || azure::Error::Unreadable { call: call.clone(), cause: "it has no link".into() };

    let mut answer = disk.arm.send(Request { method: Method::POST, ..request }).await?;
    let location = answer.header("location").and_then(|url| url.parse::<Url>().ok());
    while answer.status == StatusCode::ACCEPTED {
        clock::sleep(LINK_POLL_INTERVAL).await;
        let poll = Request::link("poll_operation", &call, location.clone().ok_or_else(no_link)?);
        answer = disk.arm.send(poll).await?;
    }
    answer.json::<Access>()?.link.parse().map_err(|_| no_link())
}

/// The parts of a chunk that are not zeros, each with its offset on the disk.
fn runs(offset: u64, chunk: &Bytes) -> Vec<(u64, Bytes)> {
    let mut runs = Vec::<Range<usize>>::new();
    for (index, block) in chunk.chunks(BLOCK).enumerate().filter(|(_, block)| !is_zeros(block)) {
        let block = index * BLOCK..index * BLOCK + block.len();
        match runs.last_mut() {
            Some(run) if run.end == block.start => run.end = block.end,
            _ => runs.push(block),
        }
    }
    runs.into_iter().map(|run| (offset + run.start as u64, chunk.slice(run))).collect()
}

/// Its URL is signed, hence no `Debug`.
struct Blob<'a> {
    arm: &'a Arm,
    url: Url,
}

impl Blob<'_> {
    /// Blob storage writes all of it or none.
    async fn write(&self, offset: u64, bytes: Bytes) -> Result<(), azure::Error> {
        let range = format!("bytes={offset}-{}", offset + bytes.len() as u64 - 1);
        let request = |http: &reqwest::Client| {
            self.request(http, Method::PUT, "page")
                .header("x-ms-page-write", "update")
                .header("x-ms-range", &range)
                .timeout(WRITE_LIMIT)
                .body(bytes.clone())
        };
        self.arm.send_signed("upload to blob storage", request).await.map(drop)
    }

    async fn written(&self) -> Result<Vec<Range<u64>>, azure::Error> {
        let request = |http: &reqwest::Client| self.request(http, Method::GET, "pagelist");
        let answer = self.arm.send_signed("list the uploaded pages", request).await?;
        Ok(page_ranges(&String::from_utf8_lossy(&answer.body)))
    }

    fn request(
        &self,
        http: &reqwest::Client,
        method: Method,
        comp: &str,
    ) -> reqwest::RequestBuilder {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("comp", comp);
        http.request(method, url).header("x-ms-version", STORAGE_API)
    }
}

/// Reads a `PageList`. A range that it cannot read is left out, and so is written again.
fn page_ranges(xml: &str) -> Vec<Range<u64>> {
    let range = |element: &str| {
        let (element, _) = element.split_once("</PageRange>")?;
        let number = |tag| element.split_once(tag)?.1.split_once('<')?.0.parse::<u64>().ok();
        Some(number("<Start>")?..number("<End>")?.checked_add(1)?)
    };
    xml.split("<PageRange>").skip(1).filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_are_left_out_and_neighbours_go_together() {
        let mut chunk = vec![0; 5 * BLOCK];
        for at in [BLOCK - 1, BLOCK, 5 * BLOCK - 1] {
            chunk[at] = 1;
        }
        let found = runs(512, &chunk.into()).into_iter().map(|(at, run)| (at as usize, run.len()));
        assert_eq!(Vec::from_iter(found), [(512, 2 * BLOCK), (512 + 4 * BLOCK, BLOCK)]);
    }

    #[test]
    fn only_a_whole_range_of_pages_counts_as_written() {
        let xml = "<PageList><PageRange><Start>0</Start><End>511</End></PageRange>\
                   <ClearRange><Start>512</Start><End>1023</End></ClearRange>\
                   <PageRange>\n<Start>1024</Start>\n<End>2047</End>\n</PageRange>\
                   <PageRange><Start>4096</Start><End>81";
        assert_eq!(page_ranges(xml), [0..512, 1024..2048]);
    }
}
