//! Command lines of the built binary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{BINARY, Process, RELAY_SOCKET, Sim, TIMEOUT, eventually, file};

/// A command line and its settings, on top of the simulator's. It can be started many times.
#[derive(Clone)]
pub struct Launch {
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    /// A shell command that prepares the process.
    prelude: Option<&'static str>,
    pub(super) sim: Sim,
}

impl Sim {
    /// `peerpod-azure ARGS`.
    pub fn command(&self, args: &[&str]) -> Launch {
        Launch {
            program: BINARY.into(),
            args: args.iter().map(ToString::to_string).collect(),
            env: BTreeMap::new(),
            prelude: None,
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
    pub fn program(mut self, path: &Path) -> Self {
        self.program = path.into();
        self
    }

    pub async fn start_relay(self) -> Process {
        let relay = self.with_relay().spawn_process();
        eventually("the relay listens", async || relay.relay_socket().await).await;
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

    pub fn envs(self, settings: &[(&str, &str)]) -> Self {
        settings.iter().fold(self, |launch, (name, value)| launch.env(name, value))
    }

    /// Points a setting at a file that has these contents.
    pub fn env_file(self, name: &str, contents: &str) -> Self {
        self.env(name, file(name, contents))
    }

    /// Allows it 200 MiB of memory and a minute of processor time.
    pub fn capped(self) -> Self {
        Self { prelude: Some("ulimit -d 204800; ulimit -t 60"), ..self }
    }

    /// Its stderr is the named pipe `/run/stderr`, which the test must have made.
    pub fn logging_to_pipe(self) -> Self {
        Self { prelude: Some("exec 2<>/run/stderr"), ..self }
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

    pub fn spawn_process(&self) -> Process {
        Process::spawn(&self.args[0], self.command())
    }

    /// The value of a setting, which becomes `default` if it has none.
    pub(super) fn setting_or(&mut self, name: &str, default: String) -> String {
        self.env.entry(name.into()).or_insert(default).clone()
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
        let output = tokio::time::timeout(TIMEOUT, child.wait_with_output()).await;
        let output = output.expect("the command did not end").unwrap();
        Output {
            code: output.status.code().expect("the command was killed"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        if let Some(prelude) = self.prelude {
            command = Command::new("/bin/sh");
            command.arg("-ec").arg(format!("{prelude}; exec \"$0\" \"$@\"")).arg(&self.program);
        }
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
