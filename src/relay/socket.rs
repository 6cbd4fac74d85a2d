//! A listening unix socket that only its owner can reach, and whose file goes with it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::net::{UnixListener, UnixSocket, UnixStream};

/// Running out of descriptors fails every `accept` at once, which must not become a busy loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Connections as they arrive, without end.
pub type Incoming = BoxStream<'static, UnixStream>;

/// Listens at `path`, replacing whatever file is there.
pub fn listen(path: &Path) -> io::Result<Incoming> {
    let _ = fs::remove_file(path);
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    let file = File(path.to_owned());
    // Nobody can connect before `listen`, so the umask's mode is never in force.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    let listener = socket.listen(128)?;
    // The file goes first, while a successor can still tell that the socket is taken.
    let incoming = stream::unfold((file, listener), |socket| async {
        Some((accept(&socket.1).await, socket))
    });
    Ok(incoming.boxed())
}

async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }
}

struct File(PathBuf);

impl Drop for File {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
