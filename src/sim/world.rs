//! Puts the node, the network and Azure together, and says how a program finds them.

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::process::Command;

use super::arm::{Cloud, Scenario};
use super::fleet::Fleet;
use super::guest::Image;
use super::net::netns::Netns;
use super::net::pods::Pods;
use super::net::vnet::Vnet;
use super::{Pod, PodSpec, control, https, isolate};

/// Where the control API listens. The namespace is private, so the port is always free.
pub const CONTROL: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7070);

pub const HYPERVISOR_SOCKET: &str = "/run/peerpod/hypervisor.sock";

const NODE_IP: Ipv4Addr = Ipv4Addr::new(10, 224, 0, 4);
const CA_FILE: &str = "/run/sim/ca.pem";
const HOSTS_FILE: &str = "/run/sim/hosts";
/// For clients that have the three clouds' names built in.
const PUBLIC_NAMES: [&str; 6] = [
    "management.azure.com",
    "login.microsoftonline.com",
    "management.usgovcloudapi.net",
    "login.microsoftonline.us",
    "management.chinacloudapi.cn",
    "login.chinacloudapi.cn",
];

/// A running simulation. It lasts as long as the runtime.
pub struct World {
    cloud: Cloud,
    pods: Arc<Mutex<Pods>>,
}

impl World {
    /// Runs `work` in a new world. Call it before any thread is started: see [`isolate::run`].
    pub fn run(
        scenario: Scenario,
        image: Image,
        work: impl AsyncFnOnce(Self) -> Result<ExitCode>,
    ) -> Result<ExitCode> {
        isolate::run(isolate::Network::New, || {
            // A VM takes about ten descriptors.
            crate::descriptors::raise_limit()?;
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(2)
                .enable_all()
                .build()?;
            let outcome = runtime.block_on(async {
                let world = Self::start(scenario, image).await;
                work(world.context("cannot build the simulated node")?).await
            });
            runtime.shutdown_background();
            outcome
        })
    }

    async fn start(scenario: Scenario, image: Image) -> Result<Self> {
        let node = Netns::adopt()?;
        let vnet = Vnet::new()?;
        vnet.plug(&node, NODE_IP, None)?.set_open(true)?;
        let pods = Arc::new(Mutex::new(Pods::new(node)?));
        let fleet = Arc::new(Fleet::new(vnet, image));
        let cloud = Cloud::new(scenario, fleet.clone());

        let names = [&PUBLIC_NAMES[..], &["localhost", "127.0.0.1", "127.0.0.2"]].concat();
        let identity = https::Identity::new(&names)?;
        fs::create_dir("/run/sim")?;
        fs::write(CA_FILE, identity.ca_pem)?;
        let hosts = format!("127.0.0.1 localhost {}\n", PUBLIC_NAMES.join(" "));
        fs::write(HOSTS_FILE, hosts)?;
        isolate::bind(Path::new(HOSTS_FILE), Path::new("/etc/hosts"))?;
        let azure = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 443)).await?;
        tokio::spawn(https::serve(azure, identity.acceptor, cloud.router()));

        let routes = control::router(fleet, Arc::clone(&pods)).merge(cloud.control_router());
        tokio::spawn(axum::serve(TcpListener::bind(CONTROL).await?, routes).into_future());
        Ok(Self { cloud, pods })
    }

    pub fn add_pod(&self, spec: PodSpec) -> Result<Pod> {
        self.pods.lock().add(spec)
    }

    /// All that a daemon needs to run here, and where a script finds the rest.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = self.cloud.env();
        settings.extend(
            [
                ("AZURE_ARM_ENDPOINT", "https://127.0.0.1"),
                ("AZURE_AUTHORITY_HOST", "https://localhost"),
                ("SSL_CERT_FILE", CA_FILE),
                ("CLUSTER_NAME", "simulated"),
                ("NODE_NAME", "node-1"),
                ("REMOTE_HYPERVISOR_ENDPOINT", HYPERVISOR_SOCKET),
                ("PODS_DIR", "/run/peerpod/pods"),
                ("SIM_CONTROL", &format!("http://{CONTROL}")),
                ("SIM_NODE_IP", &NODE_IP.to_string()),
            ]
            .map(|(name, value)| (name, value.to_owned())),
        );
        settings
    }

    /// A command that has the simulation's settings in place of the user's real ones, and finds
    /// this program first on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os().filter(|(name, _)| points_outside(name)) {
            command.env_remove(name);
        }
        command.envs(self.settings()).env("PATH", search_path()?);
        Ok(command)
    }
}

/// Whether a variable may name a real subscription, credential, proxy, cluster or daemon.
fn points_outside(name: &OsStr) -> bool {
    const PREFIXES: [&str; 7] =
        ["AZURE_", "IDENTITY_", "IMDS_", "KUBE", "MSI_", "SSL_CERT_", isolate::MARKER];
    const NAMES: [&str; 4] = ["SUBNET_ID", "POD_UID", "POD_NAMESPACE", "RELAY_SOCKET"];
    let name = name.to_string_lossy().to_ascii_uppercase();
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || NAMES.contains(&name.as_str())
        || name.ends_with("_PROXY")
}

fn search_path() -> Result<OsString> {
    let mut own = env::current_exe()?;
    own.pop();
    let rest = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let directories = [own].into_iter().chain(env::split_paths(&rest));
    Ok(env::join_paths(directories)?)
}
