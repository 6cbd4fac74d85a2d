//! A pod: its network namespace, and the calls that its shim makes.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::OnceLock;

use nix::sched::{CloneFlags, setns};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::messages::{CreateContainer, CreateVm, Spec};
use super::{
    Agent, Connection, Daemon, GuestReport, PODS_DIR, SOCKET, Shim, Sim, Status, Vm, eventually,
};

/// How a pod is wired to the node. The last three are broken.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Bridge,
    PointToPoint,
    Neighbour,
    NoDefaultRoute,
    NoAddress,
    TwoAddresses,
}

/// Change the public fields before [`Pod::create`] to send something else.
#[derive(Clone)]
pub struct Pod {
    /// The sandbox id.
    pub id: String,
    pub name: String,
    pub namespace: String,
    pub netns: PathBuf,
    pub ip: Ipv4Addr,
    /// Those besides the name and namespace.
    pub annotations: BTreeMap<String, String>,
    pub shim: Shim,
    agent_socket: OnceLock<PathBuf>,
    sim: Sim,
}

impl Sim {
    /// A pod in the namespace `default` whose network is ready. The daemon knows nothing of it yet.
    pub async fn pod(&self, name: &str) -> Pod {
        self.shaped_pod(name, Shape::Bridge).await
    }

    pub async fn shaped_pod(&self, name: &str, shape: Shape) -> Pod {
        #[derive(Deserialize)]
        struct Network {
            netns: PathBuf,
            ip: Ipv4Addr,
        }
        let network = self.post("/pods", json!({"shape": shape})).await;
        let Network { netns, ip } = serde_json::from_value(network).unwrap();
        let pod = Pod {
            id: (0..64).map(|_| fastrand::digit(16)).collect(),
            name: name.into(),
            namespace: "default".into(),
            netns,
            ip,
            annotations: BTreeMap::new(),
            shim: Shim::go(SOCKET),
            agent_socket: OnceLock::new(),
            sim: self.clone(),
        };
        let empty = ["machine_type", "image", "default_gpu_model", "cc_init_data"];
        let zero = ["default_vcpus", "default_memory", "default_gpus"];
        let defaults = (empty.map(|key| (key, "")).into_iter()).chain(zero.map(|key| (key, "0")));
        defaults.fold(pod, |pod, (key, value)| pod.annotate(key, value))
    }
}

impl Pod {
    /// Sets one of Kata's hypervisor annotations, such as `machine_type`.
    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        let key = format!("io.katacontainers.config.hypervisor.{key}");
        self.annotations.insert(key, value.into());
        self
    }

    /// Sends the pod's calls to a daemon that was given [`super::Launch::node`].
    pub fn on(mut self, daemon: &Daemon) -> Self {
        self.shim = Shim::go(&daemon.socket);
        self
    }

    pub fn request(&self) -> CreateVm {
        let mut annotations = self.annotations.clone();
        for (key, value) in [("name", &self.name), ("namespace", &self.namespace)] {
            annotations.insert(format!("io.kubernetes.cri.sandbox-{key}"), value.clone());
        }
        CreateVm { id: self.id.clone(), annotations, netns: self.netns.display().to_string() }
    }

    /// The path of its record in the journal.
    pub fn record(&self) -> PathBuf {
        [PODS_DIR, &self.id, "sandbox.json"].iter().collect()
    }

    /// CreateVM. Returns the agent socket's path.
    pub async fn create(&self) -> Result<PathBuf, Status> {
        let path = self.shim.create_vm(self.request()).await?;
        let _ = self.agent_socket.set(path.clone());
        Ok(path)
    }

    /// StartVM.
    pub async fn start(&self) -> Result<(), Status> {
        self.shim.start_vm(&self.id).await
    }

    /// StopVM.
    pub async fn stop(&self) -> Result<(), Status> {
        self.shim.stop_vm(&self.id).await
    }

    /// A new connection to the agent socket.
    pub async fn agent(&self) -> Result<Agent, Status> {
        let socket = self.agent_socket.get().expect("CreateVM comes first");
        Connection::open(socket).await.map(Agent)
    }

    /// CreateVM, StartVM and a connection to the agent that has carried no call yet.
    pub async fn try_run(&self) -> Result<Agent, Status> {
        self.create().await?;
        self.start().await?;
        self.agent().await
    }

    pub async fn run(&self) -> Agent {
        let agent = self.try_run().await;
        agent.unwrap_or_else(|status| panic!("the pod {} did not start: {status}", self.name))
    }

    /// What a shim does after StartVM, and what it takes to claim a warm VM.
    pub async fn create_pause(&self, agent: &Agent) -> Result<(), Status> {
        agent.0.call_raw("grpc.AgentService/CreateSandbox", Vec::new()).await?;
        agent.create_container(self.pause_container()).await
    }

    pub fn pause_container(&self) -> Vec<u8> {
        let spec = Spec { annotations: self.request().annotations, ..Spec::default() };
        CreateContainer { spec, storages: Vec::new() }.encode_to_vec()
    }

    /// [`Self::run`] and [`Self::create_pause`]. Also returns the name of the pod's VM.
    pub async fn run_with_pause(&self) -> (Agent, String) {
        let agent = self.run().await;
        self.create_pause(&agent).await.unwrap();
        let vm = agent.vm_name().await.unwrap();
        (agent, vm)
    }

    /// The newest VM that is tagged with this sandbox, once there is one.
    pub async fn vm(&self) -> Vm {
        eventually("the pod has a VM", async || {
            let vms = self.sim.inventory().await.vms.into_iter();
            vms.filter(|vm| vm.tags.get("peerpod-sandbox") == Some(&self.id))
                .max_by(|a, b| a.created_at.total_cmp(&b.created_at))
        })
        .await
    }

    pub async fn guest(&self) -> GuestReport {
        self.sim.guest(&self.vm().await.name).await
    }

    /// A connection through the tunnel to the pod's echo server.
    pub async fn echo_stream(&self) -> TcpStream {
        TcpStream::connect((self.ip, 7)).await.unwrap()
    }

    /// Fetches the pod's page through the tunnel, which proves that its own VM has its address.
    pub async fn assert_reachable(&self) {
        let mut stream = TcpStream::connect((self.ip, 80)).await.unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        let mut page = String::new();
        stream.read_to_string(&mut page).await.unwrap();
        let greeting = format!("Hello from {}/{} on ", self.namespace, self.name);
        super::assert_contains(&page, &greeting);
    }

    /// What the container runtime does last.
    pub async fn remove_netns(&self) {
        self.sim.delete(&self.control_path()).await;
    }

    /// Puts a new network namespace at the old one's path.
    pub async fn replace_netns(&self) {
        self.remove_netns().await;
        let name = self.netns.file_name().unwrap().to_str();
        self.sim.post("/pods", json!({"name": name})).await;
    }

    pub fn netlink(&self) -> rtnetlink::Handle {
        self.inside(super::netlink)
    }

    /// Runs `work` in the pod's network namespace.
    pub fn inside<T: Send + 'static>(&self, work: fn() -> T) -> T {
        let (netns, runtime) =
            (File::open(&self.netns).unwrap(), tokio::runtime::Handle::current());
        let opener = std::thread::spawn(move || {
            let _runtime = runtime.enter();
            setns(netns, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        });
        opener.join().unwrap()
    }

    /// The names of the links in the pod's network namespace.
    pub async fn links(&self) -> Vec<String> {
        self.in_netns("links").await
    }

    /// Where the node's end of the tunnel sends to, once it is connected.
    pub async fn tunnel_remotes(&self) -> Vec<Ipv4Addr> {
        self.in_netns("tunnel_remotes").await
    }

    async fn in_netns<T: DeserializeOwned>(&self, what: &str) -> T {
        let mut contents: serde_json::Value = self.sim.get(&self.control_path()).await;
        serde_json::from_value(contents[what].take()).unwrap()
    }

    fn control_path(&self) -> String {
        format!("/pods/{}", self.netns.file_name().unwrap().display())
    }
}
