//! The gRPC front end, with reflection and the standard health service.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status};
use tonic_reflection::server::{Builder, Error};

use super::service::Service;
use crate::proto::hypervisor::hypervisor_server::{Hypervisor, HypervisorServer};
use crate::proto::podvminfo::pod_vm_info_server::{PodVmInfo, PodVmInfoServer};
use crate::proto::{DESCRIPTORS, hypervisor as h, podvminfo as p};

type Answer<T> = Result<Response<T>, Status>;

/// The server, which serves each connection that comes down the channel.
pub(super) async fn server(
    service: Service,
    incoming: mpsc::UnboundedReceiver<UnixStream>,
) -> Result<impl Future, Error> {
    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<HypervisorServer<Service>>().await;
    reporter.set_serving::<PodVmInfoServer<Service>>().await;

    let server = tonic::transport::Server::builder()
        .add_service(HypervisorServer::new(service.clone()))
        .add_service(PodVmInfoServer::new(service))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming(UnboundedReceiverStream::new(incoming).map(Ok::<_, Infallible>));
    Ok(server)
}

#[tonic::async_trait]
impl Hypervisor for Service {
    async fn create_vm(&self, request: Request<h::CreateVmRequest>) -> Answer<h::CreateVmResponse> {
        self.create(request.into_inner()).await.map(Response::new)
    }

    async fn start_vm(&self, request: Request<h::StartVmRequest>) -> Answer<h::StartVmResponse> {
        let timeout = timeout(&request);
        self.start(request.into_inner(), timeout).await.map(Response::new)
    }

    async fn stop_vm(&self, request: Request<h::StopVmRequest>) -> Answer<h::StopVmResponse> {
        self.stop(request.into_inner()).await.map(Response::new)
    }

    async fn version(&self, _: Request<h::VersionRequest>) -> Answer<h::VersionResponse> {
        Ok(Response::new(Self::current_version()))
    }
}

#[tonic::async_trait]
impl PodVmInfo for Service {
    async fn get_info(&self, request: Request<p::GetInfoRequest>) -> Answer<p::GetInfoResponse> {
        let timeout = timeout(&request);
        self.info(request.into_inner(), timeout).await.map(Response::new)
    }
}

/// tonic enforces the caller's timeout, but does not tell handlers what it is.
fn timeout<T>(request: &Request<T>) -> Option<Duration> {
    let header = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
