//! The Pod object behind a sandbox.

use super::client::Cluster;
use super::error::Error;
use super::pod_object::{Listing, PodObject};
use crate::pod::{Manifest, PodName, Reference, Spec};

/// One pod, told from its namesakes by its UID. It holds nothing secret, so it can be journalled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: PodName,
    /// The UID of the Pod object.
    pub object_uid: String,
    /// Set for a static pod, whose object is only a mirror that can be deleted and made again.
    pub static_uid: Option<String>,
    pub service_account: String,
    pub pull_secrets: Vec<String>,
    pub images: Vec<String>,
}

impl Pod {
    /// The UID by which kubelet and the container runtime know the pod.
    pub fn uid(&self) -> &str {
        self.static_uid.as_ref().unwrap_or(&self.object_uid)
    }

    pub fn is_static(&self) -> bool {
        self.static_uid.is_some()
    }
}

impl Cluster {
    /// The pod of that name, provided that it is bound to this node.
    pub async fn pod(&self, name: &PodName) -> Result<(Pod, Manifest), Error> {
        let pods = self.api.within::<PodObject>(&name.namespace)?;
        let object = pods.get(&name.name).await?;
        let PodObject { metadata, spec, .. } = &object;
        if spec.node_name != self.options.node_name {
            return Err(Error::OtherNode {
                pod: name.to_string(),
                bound: spec.node_name.clone(),
                ours: self.options.node_name.clone(),
            });
        }
        let account = spec.service_account_name.as_deref().unwrap_or("default");
        let pod = Pod {
            name: name.clone(),
            static_uid: object.static_uid(),
            object_uid: metadata.uid.clone().unwrap_or_default(),
            images: spec.all_containers().filter_map(|container| container.image.clone()).collect(),
            service_account: account.to_owned(),
            pull_secrets: Reference::names(&spec.image_pull_secrets),
        };
        Ok((pod, object.into_manifest()))
    }

    /// The pods of one namespace, or of all, that have not ended and that `is_wanted` picks.
    pub async fn live_pods(
        &self,
        namespace: Option<&str>,
        is_wanted: impl Fn(&Spec) -> bool,
    ) -> Result<Vec<(PodName, Manifest)>, Error> {
        let keep = |pod: PodObject| {
            (!pod.has_ended() && is_wanted(&pod.spec))
                .then(|| Box::new((pod.name(), pod.into_manifest())))
        };
        let pods = self.api.anywhere_in(namespace)?.list("", keep).await?;
        Ok(pods.into_iter().flatten().map(|pod| *pod).collect())
    }

    /// What there is under the name of the pod with that `uid`. An error proves nothing about it.
    ///
    /// The view answers only that the pod is still there. That it is not takes a read.
    pub async fn look_up(&self, name: &PodName, uid: Option<&str>) -> Result<Listing, Error> {
        let seen = self.view.0.borrow().pods.get(name).map(|it| it.listing.clone());
        let is_still_there = |listing: &Listing| match listing {
            Listing::Pod { uid: found } => uid.is_none_or(|uid| uid == found),
            Listing::Mirror => true,
            Listing::Absent => false,
        };
        if let Some(listing) = seen.filter(is_still_there) {
            return Ok(listing);
        }
        match self.api.within::<PodObject>(&name.namespace)?.identify(&name.name).await {
            Ok((_, pod)) => Ok(pod.listing()),
            Err(error) if error.proves_absence() => Ok(Listing::Absent),
            Err(error) => Err(error),
        }
    }
}
