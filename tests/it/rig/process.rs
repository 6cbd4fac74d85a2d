//! A running command, with its log kept for the test and for its failure report.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::{RELAY_SOCKET, TIMEOUT, eventually};

const LOGS: &str = "/run/logs";

/// Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn spawn(name: &str, mut command: Command) -> Self {
        fs::create_dir_all(LOGS).unwrap();
        let number = fs::read_dir(LOGS).unwrap().count();
        let log = Path::new(LOGS).join(format!("{number:04}-{name}"));
        let file = File::create_new(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: command.spawn().unwrap(), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id().expect("the process has ended")
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub async fn wait_for_log(&self, part: &str) {
        let what = format!("the log says {part:?}");
        eventually(&what, async || self.log().contains(part)).await;
    }

    /// The socket at which this relay listens, whichever relay has `RELAY_SOCKET`.
    pub async fn relay_socket(&self) -> Option<PathBuf> {
        for entry in fs::read_dir(Path::new(RELAY_SOCKET).parent()?).ok()?.flatten() {
            let path = entry.path();
            if path.to_str()?.starts_with(RELAY_SOCKET)
                && !path.is_symlink()
                && let Ok(stream) = UnixStream::connect(&path).await
                && stream.peer_cred().unwrap().pid() == Some(self.pid() as i32)
            {
                return Some(path);
            }
        }
        None
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn wait(&mut self) -> ExitStatus {
        let status = tokio::time::timeout(TIMEOUT, self.child.wait()).await;
        status.expect("the process did not end").unwrap()
    }

    /// `kill -9`, and waits for the end.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// SIGTERM, and waits for the end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    pub fn open_descriptors(&self) -> usize {
        let directory = fs::read_dir(format!("/proc/{}/fd", self.pid()));
        directory.unwrap().count()
    }

    /// The processor time that it has used.
    pub fn cpu_time(&self) -> Duration {
        let statistics = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let user_and_system = statistics.rsplit(')').next().unwrap().split(' ').skip(12).take(2);
        Duration::from_millis(user_and_system.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum())
    }

    /// Resident memory that no file backs: the heap and the stacks.
    pub fn memory_kib(&self) -> u64 {
        self.status_kib("RssAnon")
    }

    /// A size from `/proc/PID/status` or `smaps_rollup`.
    pub fn status_kib(&self, name: &str) -> u64 {
        let read = |file| fs::read_to_string(format!("/proc/{}/{file}", self.pid())).unwrap();
        let status = read("status") + &read("smaps_rollup");
        let line = status.lines().find(|line| line.starts_with(name));
        let number = line.unwrap().split_whitespace().nth(1);
        number.unwrap().parse().unwrap()
    }
}

/// Prints the end of the latest logs if the test fails.
pub struct LogsOnPanic;

impl Drop for LogsOnPanic {
    fn drop(&mut self) {
        let (true, Ok(logs)) = (std::thread::panicking(), fs::read_dir(LOGS)) else {
            return;
        };
        let mut logs: Vec<_> = logs.flatten().map(|entry| entry.path()).collect();
        logs.sort();
        for path in last(&logs, 4) {
            let log = fs::read_to_string(path).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", path.display(), last(&lines, 60).join("\n"));
        }
    }
}

fn last<T>(items: &[T], count: usize) -> &[T] {
    &items[items.len().saturating_sub(count)..]
}
