//! Tells kubelet what is behind the socket that it has found.

use std::path::PathBuf;

use tonic::{Request, Response, Status};
use tracing::{error, info};

use crate::pod::DISK_DRIVER;
use crate::proto::pluginregistration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse, registration_server,
};

pub struct Registration {
    /// The same path for us as for kubelet.
    pub socket: PathBuf,
}

#[tonic::async_trait]
impl registration_server::Registration for Registration {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(PluginInfo {
            r#type: "CSIPlugin".to_owned(),
            name: DISK_DRIVER.to_owned(),
            endpoint: self.socket.display().to_string(),
            supported_versions: vec!["1.0.0".to_owned()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        if plugin_registered {
            info!("kubelet has registered the volume driver");
        } else {
            error!("kubelet has refused the volume driver, and will try again: {error:?}");
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
