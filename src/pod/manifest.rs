//! The parts of a Pod that decide whether it can run in a VM, and in which.
//!
//! These are views: the full types would add their parsers to every node's memory.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use super::quantity::Quantity;
use super::setup::{MountTarget, SubPath};

/// The resource by which the scheduler, kubelet and quotas count peer pods.
pub const VM_RESOURCE: &str = "kata.peerpods.io/vm";

pub type Amounts = BTreeMap<String, Quantity>;

/// A Pod, or a workload's template for one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub runtime_class_name: Option<String>,
    pub service_account_name: Option<String>,
    pub image_pull_secrets: Vec<Reference>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub volumes: Vec<PodVolume>,
    /// Those of the pod as a whole, which stand in for its containers'.
    pub resources: Resources,
    pub overhead: Amounts,
    pub resource_claims: Vec<Reference>,
    pub security_context: SecurityContext,
    pub host_network: bool,
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    #[serde(rename = "hostIPC")]
    pub host_ipc: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: Option<String>,
    /// `Always` makes an init container a sidecar.
    pub restart_policy: String,
    pub resources: Resources,
    pub volume_mounts: Vec<Mount>,
    pub volume_devices: Vec<Reference>,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub seccomp_profile: SecurityProfile,
    pub app_armor_profile: SecurityProfile,
    pub fs_group: Option<u32>,
    pub fs_group_change_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SecurityProfile {
    pub r#type: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
    pub name: String,
    pub mount_path: String,
    pub read_only: bool,
    pub sub_path: String,
    pub sub_path_expr: String,
    pub mount_propagation: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PodVolume {
    pub name: String,
    /// One entry, under the volume's kind. Kinds are not listed, so that a new one is noticed too.
    #[serde(flatten)]
    source: BTreeMap<String, Source>,
}

/// The fields that we read, of any kind of volume.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    pub read_only: bool,
    pub claim_name: String,
    pub driver: String,
    pub r#type: String,
    pub medium: String,
    pub size_limit: Option<Quantity>,
    pub optional: bool,
    pub path: String,
    /// The files of a `podCertificate`.
    pub credential_bundle_path: String,
    pub key_path: String,
    pub certificate_chain_path: String,
    pub items: Vec<Source>,
    /// The parts of a projected volume. The API server writes null for none.
    pub sources: Option<Vec<BTreeMap<String, Source>>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: String,
}

impl Reference {
    /// Kubernetes accepts a reference with no name, and charts often render one.
    pub fn names(references: &[Self]) -> Vec<String> {
        references.iter().map(|it| it.name.clone()).filter(|name| !name.is_empty()).collect()
    }
}

impl Manifest {
    /// An empty one counts as absent, as it does for Kata.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())
    }
}

impl Spec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// Each container's mounts, with their volumes.
    pub fn mounts(&self) -> impl Iterator<Item = (&Container, &Mount, &PodVolume)> {
        let volumes: HashMap<_, _> = self.volumes.iter().map(|it| (&it.name, it)).collect();
        (self.all_containers())
            .flat_map(|container| container.volume_mounts.iter().map(move |it| (container, it)))
            .filter_map(move |(container, mount)| {
                Some((container, mount, *volumes.get(&mount.name)?))
            })
    }

    /// What the scheduler reserves of a resource, but for the overhead.
    pub fn request(&self, resource: &str) -> Quantity {
        let Resources { requests, limits } = &self.resources;
        let of_containers = self.sum(|it| it.request(resource));
        let of_pod_limit = || limits.get(resource).copied();
        requests.get(resource).copied().or(of_containers).or_else(of_pod_limit).unwrap_or_default()
    }

    pub fn limit(&self, resource: &str) -> Quantity {
        let limit = |resources: &Resources| resources.limits.get(resource).copied();
        limit(&self.resources).or_else(|| self.sum(limit)).unwrap_or_default()
    }

    /// How many VMs the scheduler, kubelet and quotas count for the pod.
    pub fn vms_counted(&self) -> u32 {
        let overhead = self.overhead.get(VM_RESOURCE).copied().unwrap_or_default();
        (self.request(VM_RESOURCE) + overhead).count()
    }

    /// The most that the containers need at one time: init containers run one by one, beside the
    /// sidecars that started before them. `None` if no container has an amount.
    fn sum(&self, amount: impl Fn(&Resources) -> Option<Quantity>) -> Option<Quantity> {
        let of = |container: &Container| amount(&container.resources).unwrap_or_default();
        let (mut sidecars, mut peak) = (Quantity::default(), Quantity::default());
        for container in &self.init_containers {
            peak = peak.max(sidecars + of(container));
            if container.restart_policy == "Always" {
                sidecars = sidecars + of(container);
            }
        }
        let running = self.containers.iter().map(of).fold(sidecars, |sum, it| sum + it);
        self.all_containers().any(|it| amount(&it.resources).is_some()).then(|| running.max(peak))
    }
}

impl Resources {
    /// A limit with no request is the request too.
    fn request(&self, resource: &str) -> Option<Quantity> {
        self.requests.get(resource).or(self.limits.get(resource)).copied()
    }
}

impl Container {
    pub fn target(&self, mount: &Mount) -> MountTarget {
        MountTarget { container: self.name.clone(), destination: mount.mount_path.clone() }
    }
}

impl Mount {
    pub fn sub_path(&self) -> SubPath {
        match (self.sub_path.as_str(), self.sub_path_expr.as_str()) {
            ("", "") => SubPath::Whole,
            (path, "") => SubPath::Literal(path.to_owned()),
            (_, expression) => SubPath::Expression(expression.to_owned()),
        }
    }

    pub fn has_sub_path(&self) -> bool {
        !self.sub_path.is_empty() || !self.sub_path_expr.is_empty()
    }
}

impl PodVolume {
    /// Such as `hostPath`. Kubernetes takes a volume of no kind for an `emptyDir`.
    pub fn kind(&self) -> &str {
        self.source.keys().next().map_or("emptyDir", String::as_str)
    }

    pub fn settings(&self) -> Option<&Source> {
        self.source.values().next()
    }

    /// The name of its PersistentVolumeClaim, if it has one.
    pub fn claim(&self, pod: &str) -> Option<String> {
        match self.kind() {
            "persistentVolumeClaim" => self.settings().map(|it| it.claim_name.clone()),
            "ephemeral" => Some(format!("{pod}-{}", self.name)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(yaml: &str) -> Spec {
        serde_saphyr::from_str(yaml).unwrap()
    }

    #[test]
    fn the_one_null_that_the_api_server_writes_is_read() {
        let json = r#"{"volumes": [{"name": "a", "projected": {"sources": null}}]}"#;
        assert_eq!(serde_json::from_str::<Spec>(json).unwrap().volumes[0].kind(), "projected");
    }

    #[test]
    fn requests_add_up_as_in_kubernetes() {
        let cpu = |amount: u32| format!("resources: {{requests: {{cpu: {amount}}}}}");
        let (one, two, four) = (cpu(1), cpu(2), cpu(4));
        let sidecar = format!("{{restartPolicy: Always, {two}}}");
        for (yaml, expected) in [
            (format!("containers: [{{{one}}}, {{{two}}}, {{}}]"), 3),
            ("containers: [{resources: {limits: {cpu: 5}}}]".into(), 5),
            ("containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 5}}}]".into(), 0),
            (format!("{{initContainers: [{{{four}}}, {{{two}}}], containers: [{{{one}}}]}}"), 4),
            (format!("{{initContainers: [{sidecar}], containers: [{{{one}}}]}}"), 3),
            (format!("{{initContainers: [{sidecar}, {{{four}}}], containers: [{{{one}}}]}}"), 6),
            (format!("{{initContainers: [{{{four}}}, {sidecar}], containers: [{{{one}}}]}}"), 4),
            (format!("{{{four}, containers: [{{{one}}}]}}"), 4),
            (format!("{{resources: {{limits: {{cpu: 8}}}}, containers: [{{{one}}}]}}"), 1),
            ("{resources: {limits: {cpu: 8}}, containers: [{}]}".into(), 8),
            ("{overhead: {cpu: 1}, containers: [{}]}".into(), 0),
        ] {
            assert_eq!(spec(&yaml).request("cpu").count(), expected, "{yaml}");
        }
    }
}
