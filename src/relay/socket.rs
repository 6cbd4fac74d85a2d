//! A listening unix socket whose file goes with it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::net::UnixStream;

use crate::socket::{accept, bind};

/// Connections as they arrive, without end.
pub type Incoming = BoxStream<'static, UnixStream>;

/// Listens at `path`, replacing whatever file is there.
pub fn listen(path: &Path) -> io::Result<Incoming> {
    let listener = bind(path)?;
    // The file goes first. Were it to refuse connections, a new relay could take its name.
    let incoming = stream::unfold((File(path.to_owned()), listener), |socket| async {
        Some((accept(&socket.1).await, socket))
    });
    Ok(incoming.boxed())
}

struct File(PathBuf);

impl Drop for File {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
