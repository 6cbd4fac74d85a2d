//! What runs in a simulated VM: a stand-in for the pod VM image, or a command of the user's.
//!
//! The stand-in learns everything from userData, and is as strict about it as the real image.

mod agent;
pub mod command;
mod container;
mod forwarder;
pub mod hardware;
mod hooks;
pub mod ip;
pub mod iptables;
mod pod_network;
mod tls;
mod user_data;
mod workload;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use self::agent::Agent;
use self::hardware::Hardware;
use self::user_data::ForwarderConfig;
use super::net::netns::Netns;
use super::net::vnet::Port;

/// What a VM's disk holds, as opposed to what its userData says.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Image {
    /// A shell command that runs in place of the stand-in.
    pub command: Option<String>,
    /// The forwarder's port, if not 15150.
    pub port: Option<u16>,
    pub disable_tls: bool,
    /// PEM, used in place of what userData has.
    pub server_cert: Option<String>,
    pub server_key: Option<String>,
    pub client_ca: Option<String>,
}

/// What is wrong with a guest. It can change at any time.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Healthy,
    /// Every packet is dropped: the VM never booted, or its network is cut.
    Unreachable,
    /// The forwarder is not running.
    PortClosed,
    /// The forwarder's certificate has the right name and another issuer.
    WrongCertificate,
    /// The forwarder takes calls, and the agent answers none.
    SilentAgent,
    /// The agent fails every call, with a long text that is full of control characters.
    RudeAgent,
    /// The agent fails each CreateContainer, as for a fault of the pod's own.
    FailingContainers,
    /// The forwarder reads nothing, though the VM's kernel acknowledges what it has room for.
    NotReading,
    /// The forwarder sends empty responses on a stream that nobody opened, as fast as it can.
    Flooding,
    /// The agent's policy refuses CopyFile.
    RefusesFiles,
    /// The agent's policy refuses a container that has hooks.
    RefusesHooks,
    /// A hook's `ip` stops at its first route.
    FailingHook,
    /// Hooks do not begin.
    StuckHook,
}

/// What a guest has seen and done.
#[derive(Clone, Default, Serialize)]
pub struct Report {
    /// What userData and hooks wrote, by path.
    files: BTreeMap<String, String>,
    /// The Unix time at which the forwarder began to listen.
    listening_at: Option<f64>,
    /// Which of the VM's addresses the latest connection came to.
    dialled_at: Option<IpAddr>,
    /// Connections that passed the handshake, ever and still open, and those that did not.
    connections: u32,
    open_connections: u32,
    refused_handshakes: u32,
    /// How often each method was called.
    calls: BTreeMap<String, u32>,
    /// The payload of each CreateContainer, in base64.
    containers: Vec<String>,
    console: String,
}

pub struct Guest {
    name: String,
    image: Image,
    condition: watch::Sender<Condition>,
    /// Present while the VM's network is up.
    port: Mutex<Option<Port>>,
    reset: Notify,
    report: Mutex<Report>,
    agent: Agent,
    pod: OnceLock<Netns>,
    /// `namespace/name`, from userData or from the latest container that says.
    pod_name: Arc<Mutex<String>>,
    system: OnceLock<(Netns, hooks::Run)>,
}

impl Guest {
    pub fn new(name: &str, image: Image, condition: Condition) -> Self {
        Self {
            name: name.to_owned(),
            image,
            condition: watch::Sender::new(condition),
            port: Mutex::default(),
            reset: Notify::new(),
            report: Mutex::default(),
            agent: Agent::default(),
            pod: OnceLock::new(),
            pod_name: Arc::default(),
            system: OnceLock::new(),
        }
    }

    /// A cut, or its end, has taken effect when this returns.
    pub fn set_condition(&self, condition: Condition) -> Result<()> {
        self.condition.send_replace(condition);
        self.update_port()
    }

    pub fn connect(&self, port: Port) -> Result<()> {
        *self.port.lock() = Some(port);
        self.update_port()
    }

    pub fn disconnect(&self) -> Result<()> {
        let port = self.port.lock().take();
        port.map_or(Ok(()), |mut port| port.set_open(false))
    }

    fn update_port(&self) -> Result<()> {
        let mut port = self.port.lock();
        let reachable = *self.condition.borrow() != Condition::Unreachable;
        port.as_mut().map_or(Ok(()), |port| port.set_open(reachable))
    }

    /// Runs until dropped. A guest that fails says why on its console and leaves its port closed.
    pub async fn run(
        self: &Arc<Self>,
        vm: &Netns,
        hardware: &Hardware,
        user_data: &str,
        booted: Instant,
    ) {
        if let Err(error) = self.boot(vm, hardware, user_data, booted).await {
            self.log(&format!("[FAILED] {error:#}"));
        }
        std::future::pending().await
    }

    async fn boot(
        self: &Arc<Self>,
        vm: &Netns,
        hardware: &Hardware,
        user_data: &str,
        booted: Instant,
    ) -> Result<()> {
        let user_data = BASE64_STANDARD.decode(user_data).context("userData is not base64")?;
        if let Some(command) = &self.image.command {
            sleep_until(booted).await;
            return command::run(self, vm, hardware, command, &user_data).await;
        }

        let files = user_data::files(&user_data, |path| self.log(&format!("Skipping {path}")))?;
        self.report.lock().files.clone_from(&files);
        let config = ForwarderConfig::from_files(&files)?;
        let tls = tls::acceptor(&config, &self.image)?;
        let pod = pod_network::build(vm, &config.pod_network)?;
        let pod = self.pod.get_or_init(|| pod);
        let _ = self.system.set((vm.try_clone()?, hooks::Run::new(pod, hardware)?));
        *self.pod_name.lock() = format!("{}/{}", config.pod_namespace, config.pod_name);
        let workload = workload::start(pod, self.pod_name.clone(), self.name.clone())?;
        sleep_until(booted).await;
        tokio::try_join!(forwarder::run(self, vm, tls), workload).map(drop)
    }

    /// Adds a line to the serial console.
    pub fn log(&self, line: &str) {
        self.report.lock().console.extend([line, "\n"]);
    }

    pub fn console(&self) -> String {
        self.report.lock().console.clone()
    }

    pub fn report(&self) -> Report {
        self.report.lock().clone()
    }

    /// Ends every connection to the forwarder with a TCP reset.
    pub fn reset_connections(&self) {
        self.reset.notify_waiters();
    }

    /// Sends a UDP datagram from the VM's own address.
    pub fn send_from_vm(&self, to: SocketAddr, bytes: &[u8]) -> Result<()> {
        let (vm, _) = self.system.get().context("the guest has not booted")?;
        vm.enter(|| Ok(std::net::UdpSocket::bind("0.0.0.0:0")?.send_to(bytes, to).map(drop)?))
    }

    /// Sends `request` from the pod's address, and reads the reply to its end.
    pub async fn connect_from_pod(&self, to: SocketAddr, request: &[u8]) -> Result<Vec<u8>> {
        let pod = self.pod.get().context("the guest has no pod network")?;
        workload::exchange(pod, to, request).await
    }
}
