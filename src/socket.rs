//! Listening unix sockets that only their owner can reach.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tokio::net::{UnixListener, UnixSocket, UnixStream};

/// Running out of descriptors fails every `accept` at once, which must not become a busy loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Makes the directories that lead to `path`, for their owner alone.
pub fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |dir| DirBuilder::new().recursive(true).mode(0o700).create(dir))
}

/// Listens at `path`, replacing whatever file is there.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    // Nobody can connect before `listen`, so the umask's mode is never in force.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(1024)
}

/// The next connection, however many errors come first.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }
}
