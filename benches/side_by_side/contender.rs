//! Starts either daemon, and reads what it costs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::rig::{Daemon, Launch, PODS_DIR, Process, SSH_KEY, Sim, eventually, file};

const OWN_FILES: &str = "/run/contender";

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Who {
    Ours,
    /// As it comes: it generates a 4096-bit RSA key for each pod.
    Upstream,
    /// Given an SSH key, which spares it that. This is upstream at its best.
    UpstreamWithKey,
}

#[derive(Deserialize, Serialize)]
pub struct Contender {
    pub who: Who,
    pub ours: PathBuf,
    pub upstream: Option<PathBuf>,
}

impl Contender {
    /// Gives the daemon files of its own, as an image does. PSS divides each page among all that
    /// map it, and the simulator and the other trials must not take a share.
    pub fn with_own_files(mut self) -> Self {
        fs::create_dir(OWN_FILES).unwrap();
        let copy = |path: &Path| {
            let own = Path::new(OWN_FILES).join(path.file_name().unwrap());
            fs::copy(path, &own).unwrap();
            own
        };
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let mapped = maps.lines().filter_map(|line| line.rsplit(' ').next());
        for library in BTreeSet::from_iter(mapped.filter(|path| path.contains(".so"))) {
            copy(Path::new(library));
        }
        match self.who {
            Who::Ours => self.ours = copy(&self.ours),
            _ => self.upstream = self.upstream.as_deref().map(copy),
        }
        self
    }

    /// The daemon of the node `name`, as one process.
    pub fn launch(&self, sim: &Sim, name: Option<&str>) -> Launch {
        let launch = match self.who {
            Who::Ours => sim.serve().program(&self.ours),
            _ => sim.command(&["azure"]).program(self.upstream.as_ref().unwrap()),
        };
        let launch = name.into_iter().fold(launch, Launch::node);
        let launch = launch.env("PEERPODS_LIMIT_PER_NODE", 200).env("LD_LIBRARY_PATH", OWN_FILES);
        // Upstream has the public host names built in, and with a node name it needs Kubernetes.
        let outside = |launch: Launch| launch.env("AZURE_AUTHORITY_HOST", "").env("NODE_NAME", "");
        match self.who {
            Who::Ours => launch,
            Who::Upstream => outside(launch),
            Who::UpstreamWithKey => {
                outside(launch).arg("-ssh-key-path").arg(&file("ssh-key.pub", SSH_KEY))
            }
        }
    }

    /// Starts it as its chart does: ours with a separate relay.
    pub async fn deploy(&self, sim: &Sim) -> Deployment {
        // A first start, ended at once, tells what starting costs.
        let start_up = self.start(sim, 0).await.cpu_seconds().await;
        Deployment { start_up, ..self.start(sim, 0).await }
    }

    /// Upstream has no pool.
    pub async fn deploy_with_pool(&self, sim: &Sim, warm_vms: usize) -> Deployment {
        self.start(sim, warm_vms).await
    }

    async fn start(&self, sim: &Sim, warm_vms: usize) -> Deployment {
        let (mut launch, mut relay) = (self.launch(sim, None), None);
        if self.who == Who::Ours {
            let command = sim.command(&["relay"]).program(&self.ours);
            relay = Some(command.env("LD_LIBRARY_PATH", OWN_FILES).start_relay().await);
            launch = launch.with_relay().env("WARM_VMS", warm_vms);
        }
        Deployment { daemon: launch.start().await, relay, start_up: 0.0 }
    }
}

pub struct Deployment {
    daemon: Daemon,
    relay: Option<Process>,
    start_up: f64,
}

impl Deployment {
    /// A size from `/proc`, summed over the processes, in KiB.
    pub fn memory(&self, line: &str) -> f64 {
        let processes = self.relay.iter().chain([&*self.daemon]);
        processes.map(|process| process.status_kib(line) as f64).sum()
    }

    /// Waits for at least this many warm VMs, which takes minutes at Azure's pace.
    pub async fn wait_for_pool(&self, ready: usize) {
        let filled = async {
            while self.daemon.warm_vms().await < ready {
                sleep(Duration::from_millis(500)).await;
            }
        };
        timeout(Duration::from_secs(600), filled).await.expect("the pool did not fill");
    }

    /// Waits until the VMs are gone, and our daemon has seen that they are.
    pub async fn settle(&self, sim: &Sim) {
        eventually("the deletions are confirmed", async || {
            let records = fs::read_dir(PODS_DIR).into_iter().flatten().flatten();
            let mut records = records.filter(|entry| entry.path().is_dir());
            (self.relay.is_none() || records.next().is_none())
                && sim.inventory().await.resources().is_empty()
        })
        .await;
    }

    /// Ends the processes, and tells the user and system time that they and their children have
    /// used since start-up. While a process lives, `/proc` gives that only in steps of 10 ms.
    pub async fn cpu_seconds(mut self) -> f64 {
        let reaped = || {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
            (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
        };
        let before = reaped();
        self.daemon.kill().await;
        if let Some(relay) = &mut self.relay {
            relay.kill().await;
        }
        reaped() - before - self.start_up
    }
}
