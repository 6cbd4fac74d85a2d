//! The relay's own CopyFile calls.

use std::time::Duration;

use tonic::Status;

use crate::proto::agent::CopyFileRequest;
use crate::relay::errands::Agent;

/// The agent copies files only to below this.
pub const SHARED: &str = "/run/kata-containers/shared/containers";
/// It takes milliseconds.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Makes a file that only root can read, in place of whatever is there.
pub async fn write(agent: &Agent, path: &str, content: &str) -> Result<(), Status> {
    let file_size = content.len() as i64;
    copy(agent, CopyFileRequest { file_size, file_mode: 0o100_600, ..request(path, content) }).await
}

/// The agent gives a file's directory the file's owner, so that must be the volume's.
pub async fn replace_with_empty(agent: &Agent, path: &str, like: Owner) -> Result<(), Status> {
    let Owner { uid, gid } = like;
    copy(agent, CopyFileRequest { file_mode: 0o100_600, uid, gid, ..request(path, "") }).await
}

pub async fn link(agent: &Agent, path: &str, target: &str, like: Owner) -> Result<(), Status> {
    let Owner { uid, gid } = like;
    copy(agent, CopyFileRequest { file_mode: 0o120_777, uid, gid, ..request(path, target) }).await
}

#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: i32,
    pub gid: i32,
}

fn request(path: &str, data: &str) -> CopyFileRequest {
    let (path, data) = (path.to_owned(), data.to_owned().into());
    CopyFileRequest { path, data, dir_mode: 0o700, ..Default::default() }
}

async fn copy(agent: &Agent, request: CopyFileRequest) -> Result<(), Status> {
    agent.call("CopyFile", request, TIME_LIMIT).await.map(drop)
}
