//! The simulated node's own files and links, which a test may change as it likes.

/// Writes a file in the node's private `/run`, and returns its path.
pub fn file(name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = format!("/run/{name}");
    std::fs::write(&path, contents).unwrap();
    path
}

/// Acts on the calling thread's network namespace.
pub fn netlink() -> rtnetlink::Handle {
    let (connection, handle, _) = rtnetlink::new_connection().unwrap();
    tokio::spawn(connection);
    handle
}
