//! Runs the built binary, with its logs kept for the test and for its failure report.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::{BINARY, PATIENCE, RELAY_SOCKET, SOCKET, Sim, eventually};

const LOGS: &str = "/run/logs";

/// A command line and its settings, on top of the simulator's. It can be started many times.
#[derive(Clone)]
pub struct Launch {
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    sim: Sim,
}

impl Sim {
    /// `peerpod-azure ARGS`.
    pub fn command(&self, args: &[&str]) -> Launch {
        Launch {
            program: BINARY.into(),
            args: args.iter().map(ToString::to_string).collect(),
            env: BTreeMap::new(),
            sim: self.clone(),
        }
    }

    pub fn serve(&self) -> Launch {
        self.command(&["serve"])
    }

    /// Starts the `relay` that [`Launch::with_relay`] uses, and waits until it listens.
    pub async fn start_relay(&self) -> Process {
        self.command(&["relay"]).start_relay().await
    }

    /// A relay with a pace of its own. At 1, it is as patient with a guest as in production.
    pub async fn start_relay_at_scale(&self, scale: u32) -> Process {
        let launch = self.command(&["relay"]).env("TIME_SCALE", scale);
        launch.start_relay().await
    }
}

impl Launch {
    /// Runs this program in place of the built binary.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn program(mut self, path: &Path) -> Self {
        self.program = path.into();
        self
    }

    pub async fn start_relay(self) -> Process {
        let relay = self.with_relay().spawn_process();
        eventually("the relay listens", async || UnixStream::connect(RELAY_SOCKET).await).await;
        relay
    }

    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    /// An empty value unsets the setting.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    pub fn with_relay(self) -> Self {
        self.env("RELAY_SOCKET", RELAY_SOCKET)
    }

    /// Makes it another node's daemon, with its socket and journal under `/run/peerpod/NAME`.
    pub fn node(self, name: &str) -> Self {
        let home = format!("/run/peerpod/{name}");
        self.env("NODE_NAME", name)
            .env("REMOTE_HYPERVISOR_ENDPOINT", format!("{home}/hyp.sock"))
            .env("PODS_DIR", format!("{home}/pods"))
    }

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
        let mut setting =
            |name: &str, default: String| launch.env.entry(name.into()).or_insert(default).clone();
        Daemon {
            probes: format!("127.0.0.1:{}", setting("PROBE_PORT", port.to_string())),
            metrics: setting("METRICS_ADDR", format!("127.0.0.1:{}", port + 1)),
            socket: setting("REMOTE_HYPERVISOR_ENDPOINT", SOCKET.into()).into(),
            process: launch.spawn_process(),
            sim: self.sim.clone(),
        }
    }

    pub fn spawn_process(&self) -> Process {
        fs::create_dir_all(LOGS).unwrap();
        let number = fs::read_dir(LOGS).unwrap().count();
        let log = Path::new(LOGS).join(format!("{number:04}-{}", self.args[0]));
        let file = File::create_new(&log).unwrap();
        let child = (self.command().stdin(Stdio::null()))
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Process { child, log }
    }

    /// Runs the command to its end.
    pub async fn output(&self) -> Output {
        self.output_with_input("").await
    }

    pub async fn output_with_input(&self, input: &str) -> Output {
        let mut child = (self.command().stdin(Stdio::piped()))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // It may exit without reading.
        let _ = (child.stdin.take().unwrap().write_all(input.as_bytes())).await;
        let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await;
        let output = output.expect("the command did not end").unwrap();
        Output {
            code: output.status.code().expect("the command was killed"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).envs(&self.env).kill_on_drop(true);
        command
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running command. Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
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

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn wait(&mut self) -> ExitStatus {
        let status = tokio::time::timeout(PATIENCE, self.child.wait()).await;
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

    /// Resident memory that no file backs: the heap and the stacks.
    pub fn memory_kib(&self) -> u64 {
        self.status_kib("RssAnon")
    }

    /// A size from `/proc/PID/status`.
    pub fn status_kib(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name));
        let number = line.unwrap().split_whitespace().nth(1);
        number.unwrap().parse().unwrap()
    }
}

/// A running `serve`. It has the methods of [`Process`] too.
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
