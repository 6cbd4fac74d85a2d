//! The few calls of Kata's shim that it takes to start and stop a pod.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use prost::Message;
use tokio::net::UnixStream;

use crate::proto::hypervisor::{CreateVmRequest, CreateVmResponse, StartVmRequest, StopVmRequest};
use crate::sim::HYPERVISOR_SOCKET;
use crate::ttrpc::Client;

#[derive(Message)]
struct CreateContainer {
    #[prost(message, required, tag = "6")]
    spec: Spec,
}

#[derive(Message)]
struct Spec {
    #[prost(map = "string, string", tag = "7")]
    annotations: HashMap<String, String>,
}

pub struct Shim {
    id: String,
    annotations: HashMap<String, String>,
    /// The pod lasts as long as this connection.
    agent: Option<Client<UnixStream>>,
}

impl Shim {
    pub fn new(namespace: &str, name: &str) -> Self {
        let annotations = [("name", name), ("namespace", namespace)]
            .map(|(key, value)| (format!("io.kubernetes.cri.sandbox-{key}"), value.into()));
        Self {
            id: (0..64).map(|_| fastrand::digit(16)).collect(),
            annotations: annotations.into(),
            agent: None,
        }
    }

    /// Returns the agent's socket.
    pub async fn create_vm(&self, netns: &Path) -> Result<String> {
        let request = CreateVmRequest {
            id: self.id.clone(),
            annotations: self.annotations.clone(),
            network_namespace_path: netns.display().to_string(),
        };
        Ok(CreateVmResponse::decode(hypervisor("CreateVM", request).await?)?.agent_socket_path)
    }

    pub async fn start_vm(&self) -> Result<()> {
        hypervisor("StartVM", StartVmRequest { id: self.id.clone() }).await.map(drop)
    }

    pub async fn stop_vm(&self) -> Result<()> {
        hypervisor("StopVM", StopVmRequest { id: self.id.clone() }).await.map(drop)
    }

    /// The call around which a warm VM is claimed.
    pub async fn create_pause_container(&mut self, agent_socket: &str) -> Result<()> {
        let mut agent = Client::new(UnixStream::connect(agent_socket).await?);
        let pause = CreateContainer { spec: Spec { annotations: self.annotations.clone() } };
        for (method, body) in
            [("CreateSandbox", Vec::new()), ("CreateContainer", pause.encode_to_vec())]
        {
            let call = agent.call("grpc.AgentService", method, body);
            call.await.with_context(|| format!("{method} failed"))?;
        }
        self.agent = Some(agent);
        Ok(())
    }
}

/// Makes one call on a connection of its own, as Kata's Go shim does.
async fn hypervisor(method: &str, request: impl Message) -> Result<bytes::Bytes> {
    let mut client = Client::new(UnixStream::connect(HYPERVISOR_SOCKET).await?);
    let call = client.call("hypervisor.Hypervisor", method, request.encode_to_vec());
    call.await.with_context(|| format!("{method} failed"))
}
