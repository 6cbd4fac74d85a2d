//! A running `serve`: its socket, its probes and its metrics.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use tokio::net::UnixStream;

use super::{Launch, Process, SOCKET, Sim, eventually};

impl Launch {
    /// Starts the daemon and waits until it serves.
    pub async fn start(&self) -> Daemon {
        let mut daemon = self.spawn();
        daemon.wait_until_serving().await;
        daemon
    }

    /// Starts the daemon, with probe and metrics ports of its own unless they are set.
    pub fn spawn(&self) -> Daemon {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(8000);
        let port = NEXT_PORT.fetch_add(2, Ordering::Relaxed);
        let mut launch = self.clone();
        let mut setting = |name, default| launch.setting_or(name, default);
        Daemon {
            probes: format!("127.0.0.1:{}", setting("PROBE_PORT", port.to_string())),
            metrics: setting("METRICS_ADDR", format!("127.0.0.1:{}", port + 1)),
            socket: setting("REMOTE_HYPERVISOR_ENDPOINT", SOCKET.into()).into(),
            process: launch.spawn_process(),
            sim: self.sim.clone(),
        }
    }
}

/// It has the methods of [`Process`] too.
pub struct Daemon {
    pub socket: PathBuf,
    /// Its address.
    pub metrics: String,
    process: Process,
    probes: String,
    sim: Sim,
}

impl std::ops::Deref for Daemon {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl std::ops::DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Daemon {
    pub async fn wait_until_serving(&mut self) {
        let pid = self.pid() as i32;
        eventually("the daemon listens", async || {
            assert!(self.is_running(), "the daemon exited");
            // Its predecessor may still hold the path.
            let stream = UnixStream::connect(&self.socket).await;
            stream.is_ok_and(|stream| stream.peer_cred().unwrap().pid() == Some(pid))
        })
        .await;
    }

    /// The status of `GET /startup`, `/healthz` or `/readyz`, if the port answers.
    pub async fn probe(&self, path: &str) -> Option<u16> {
        let request = self.sim.http.get(format!("http://{}{path}", self.probes));
        Some(request.send().await.ok()?.status().as_u16())
    }

    /// Waits until exactly this many warm VMs are ready.
    pub async fn wait_for_pool(&self, ready: usize) {
        eventually(&format!("{ready} warm VMs are ready"), async || self.warm_vms().await == ready)
            .await;
    }

    pub async fn warm_vms(&self) -> usize {
        self.metrics().await.sum("peerpod_warm_vms", &[("state", "ready")]) as usize
    }

    pub async fn metrics(&self) -> Metrics {
        let request = self.sim.http.get(format!("http://{}/metrics", self.metrics));
        Metrics(request.send().await.unwrap().text().await.unwrap())
    }
}

/// A scrape, as text.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the samples that have this name and these labels; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| {
                (labels.iter()).all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum()
    }
}
