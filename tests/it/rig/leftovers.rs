//! The check that a sandbox has left nothing behind.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Sim, eventually};

impl Sim {
    /// Waits until Azure and the node hold nothing of any sandbox, and checks that no client did
    /// what it must never do.
    pub async fn assert_nothing_left(&self) {
        eventually("nothing is left", async || {
            let left = self.leftovers().await;
            if left.is_empty() { Ok(()) } else { Err(left) }
        })
        .await;
        assert_eq!(self.get::<Vec<String>>("/violations").await, [""; 0]);
    }

    /// Every resource, link, qdisc, socket and file that some sandbox is the cause of.
    pub async fn leftovers(&self) -> Vec<String> {
        // Files first: a record that is gone must mean that its VM is gone too.
        let mut left = Vec::new();
        sandbox_files(Path::new("/run/peerpod"), &mut left);
        left.extend(self.inventory().await.resources());
        left.extend(sandbox_sockets());
        for pod in self.get::<Vec<Value>>("/pods").await {
            let name = pod["name"].as_str().unwrap();
            let contents: Value = self.get(&format!("/pods/{name}")).await;
            if contents["links"] != json!(["lo", "eth0"]) || contents["ingress_qdiscs"] != 0 {
                left.push(format!("in the netns {name}: {contents}"));
            }
        }
        left
    }
}

/// Everything in a `pods` directory but the lock.
fn sandbox_files(directory: &Path, found: &mut Vec<String>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if !directory.ends_with("pods") {
            sandbox_files(&entry.path(), found);
        } else if entry.file_name() != ".lock" {
            found.push(entry.path().display().to_string());
        }
    }
}

/// The node's agent sockets, its forwarder connections, and the UDP socket that it has for as
/// long as any tunnel is up, in whichever namespace.
fn sandbox_sockets() -> Vec<String> {
    const ESTABLISHED_TO_FORWARDER: &str = ":3B2E 01 ";
    const VXLAN: &str = ":12B5 ";
    let tables = [("unix", "agent.ttrpc"), ("tcp", ESTABLISHED_TO_FORWARDER), ("udp", VXLAN)];
    let mut found = Vec::new();
    for (table, mark) in tables {
        let sockets = fs::read_to_string(format!("/proc/net/{table}")).unwrap();
        let sockets = sockets.lines().filter(|line| line.contains(mark));
        found.extend(sockets.map(|line| format!("{table} socket {}", line.trim())));
    }
    found
}
