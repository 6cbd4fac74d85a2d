//! Kata's side of the sockets, on clients that we did not write: the `ttrpc` crate and tonic.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use super::messages::{CreateVm, GetInfo, Number, Text, envelope};

/// How a call failed. A connection that cannot be made, or breaks, is `Unavailable`.
pub type Status = tonic::Status;

/// One ttrpc connection. Dropping its last clone hangs up.
#[derive(Clone)]
pub struct Connection {
    client: ttrpc::r#async::Client,
    socket: Arc<HangUp>,
    timeout: Duration,
}

struct HangUp(UnixStream);

impl Drop for HangUp {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Connection {
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, Status> {
        let stream = tokio::net::UnixStream::connect(path).await;
        let stream = stream.map_err(|error| Status::unavailable(error.to_string()))?;
        let socket = stream.into_std().unwrap();
        let stream = tokio::net::UnixStream::from_std(socket.try_clone().unwrap()).unwrap();
        Ok(Self {
            client: ttrpc::r#async::Client::new(stream.into()),
            socket: Arc::new(HangUp(socket)),
            timeout: Duration::ZERO,
        })
    }

    /// The same connection, with a deadline on each call.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Closes the connection under every clone and pending call, as a shim's death does.
    pub fn hang_up(&self) {
        let _ = self.socket.0.shutdown(Shutdown::Both);
    }

    /// `method` is `package.Service/Method`.
    pub async fn call_raw(&self, method: &str, payload: Vec<u8>) -> Result<Vec<u8>, Status> {
        match self.client.request(envelope(method, payload, self.timeout)).await {
            Ok(response) => Ok(response.payload),
            Err(ttrpc::Error::RpcStatus(status)) => {
                Err(Status::new(status.code.value().into(), status.message))
            }
            Err(error) => Err(Status::unavailable(error.to_string())),
        }
    }

    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<A, Status> {
        let answer = self.call_raw(method, request.encode_to_vec()).await?;
        Ok(A::decode(answer.as_slice()).unwrap())
    }
}

/// A client of the hypervisor socket.
#[derive(Clone)]
pub enum Shim {
    /// Dials for each call, as the Go shim does. Dropping a call's future hangs up.
    Go(PathBuf),
    /// Keeps one connection, as runtime-rs does.
    Connected(Connection),
    Grpc(Channel),
}

impl Shim {
    pub fn go(socket: impl Into<PathBuf>) -> Self {
        Self::Go(socket.into())
    }

    pub async fn grpc(socket: impl AsRef<Path>) -> Self {
        let endpoint = Endpoint::try_from(format!("unix://{}", socket.as_ref().display()));
        Self::Grpc(endpoint.unwrap().connect().await.unwrap())
    }

    /// `method` is `package.Service/Method`.
    pub async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, Status> {
        match self {
            Self::Go(socket) => Connection::open(socket).await?.call(method, request).await,
            Self::Connected(connection) => connection.call(method, request).await,
            Self::Grpc(channel) => {
                let mut client = tonic::client::Grpc::new(channel.clone());
                client.ready().await.unwrap();
                let path = format!("/{method}").parse().unwrap();
                let answer = client.unary(tonic::Request::new(request), path, ProstCodec::new());
                Ok(answer.await?.into_inner())
            }
        }
    }

    /// Returns the agent socket's path.
    pub async fn create_vm(&self, request: CreateVm) -> Result<PathBuf, Status> {
        let path: Text = self.call("hypervisor.Hypervisor/CreateVM", request).await?;
        Ok(path.text.into())
    }

    pub async fn start_vm(&self, id: &str) -> Result<(), Status> {
        self.call("hypervisor.Hypervisor/StartVM", Text::from(id)).await
    }

    pub async fn stop_vm(&self, id: &str) -> Result<(), Status> {
        self.call("hypervisor.Hypervisor/StopVM", Text::from(id)).await
    }

    /// Returns the VM's resource id.
    pub async fn get_info(
        &self,
        namespace: &str,
        name: &str,
        wait: bool,
    ) -> Result<String, Status> {
        let request = GetInfo { name: name.into(), namespace: namespace.into(), wait };
        let id: Text = self.call("podvminfo.PodVMInfo/GetInfo", request).await?;
        Ok(id.text)
    }
}

/// A connection to a pod's agent. **Once it has carried a call, dropping it ends the pod.**
#[derive(Clone)]
pub struct Agent(pub Connection);

impl Agent {
    pub async fn check(&self) -> Result<(), Status> {
        let health: Number = self.0.call("grpc.Health/Check", ()).await?;
        assert_eq!(health.number, 1, "the agent is not SERVING");
        Ok(())
    }

    /// A method that only the simulated agent has.
    pub async fn echo(&self, payload: &[u8]) -> Result<Vec<u8>, Status> {
        self.0.call_raw("sim.Echo/Echo", payload.to_vec()).await
    }

    /// The VM that answers. Only the simulated agent tells.
    pub async fn vm_name(&self) -> Result<String, Status> {
        Ok(String::from_utf8(self.0.call_raw("sim.Guest/Name", Vec::new()).await?).unwrap())
    }

    /// The guest keeps the payload: see [`super::GuestReport::containers`].
    pub async fn create_container(&self, payload: Vec<u8>) -> Result<(), Status> {
        let method = "grpc.AgentService/CreateContainer";
        self.0.call_raw(method, payload).await.map(drop)
    }

    /// Pending until [`Self::signal_process`], and then 137.
    pub async fn wait_process(&self, container: &str) -> Result<i32, Status> {
        let method = "grpc.AgentService/WaitProcess";
        let status: Number = self.0.call(method, Text::from(container)).await?;
        Ok(status.number)
    }

    pub async fn signal_process(&self, container: &str) -> Result<(), Status> {
        let method = "grpc.AgentService/SignalProcess";
        self.0.call(method, Text::from(container)).await
    }

    /// The number on the container's next line of output. They count from 1, every 10 ms.
    pub async fn read_stdout(&self, container: &str) -> Result<u64, Status> {
        let method = "grpc.AgentService/ReadStdout";
        let line: Text = self.0.call(method, Text::from(container)).await?;
        Ok(line.text.trim().parse().unwrap())
    }
}
