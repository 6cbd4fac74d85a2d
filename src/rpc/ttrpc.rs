//! The ttrpc front end.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::net::UnixStream;
use tonic::Status;

use super::service::Service;
use crate::ttrpc::{self, Request};

const HYPERVISOR: &str = "hypervisor.Hypervisor";
const POD_VM_INFO: &str = "podvminfo.PodVMInfo";

pub(super) async fn serve(stream: UnixStream, service: Service) {
    ttrpc::serve(stream, move |request| call(service.clone(), request)).await;
}

async fn call(service: Service, request: Request) -> Result<Bytes, Status> {
    let timeout = u64::try_from(request.timeout_nano)
        .ok()
        .filter(|nanos| *nanos > 0)
        .map(Duration::from_nanos);
    // A call's future is as large as its largest arm, and StartVM's lives for a whole boot.
    let answer = match (request.service.as_str(), request.method.as_str()) {
        (HYPERVISOR, "CreateVM") => {
            Box::pin(service.create(decode(&request)?)).await?.encode_to_vec()
        }
        (HYPERVISOR, "StartVM") => service.start(decode(&request)?, timeout).await?.encode_to_vec(),
        (HYPERVISOR, "StopVM") => Box::pin(service.stop(decode(&request)?)).await?.encode_to_vec(),
        (HYPERVISOR, "Version") => Service::current_version().encode_to_vec(),
        (POD_VM_INFO, "GetInfo") => service.info(decode(&request)?, timeout).await?.encode_to_vec(),
        (service, method) => {
            return Err(Status::unimplemented(format!(
                "there is no method {service:.80}/{method:.80}; this socket serves {HYPERVISOR} and {POD_VM_INFO}"
            )));
        }
    };
    Ok(answer.into())
}

fn decode<T: Message + Default>(request: &Request) -> Result<T, Status> {
    T::decode(request.payload.clone()).map_err(|error| {
        Status::invalid_argument(format!("the {} request is malformed: {error}", request.method))
    })
}
