//! Which RuntimeClasses make a pod a peer pod.

use k8s_openapi::api::node::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::Cluster;
use super::error::Error;
use super::node::is_remote_handler;
use super::objects::view_of;

#[derive(Clone, Debug, Deserialize)]
struct RuntimeClass {
    metadata: ObjectMeta,
    handler: String,
}
view_of!(RuntimeClass, v1::RuntimeClass);

impl Cluster {
    pub async fn is_remote_class(&self, name: &str) -> Result<bool, Error> {
        Ok(is_remote_handler(&self.api.all::<RuntimeClass>().get(name).await?.handler))
    }

    pub async fn remote_runtime_classes(&self) -> Result<Vec<String>, Error> {
        let name =
            |class: RuntimeClass| class.metadata.name.filter(|_| is_remote_handler(&class.handler));
        Ok(self.api.all().list("", name).await?.into_iter().flatten().collect())
    }
}
