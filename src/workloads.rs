//! The pods that a file of Kubernetes manifests would make.

use serde::Deserialize;
use serde_json::{Value, json};
use serde_saphyr::UserMessageFormatter;

use crate::json::strip_nulls;
use crate::pod::Manifest;
use crate::printable::{escape, shorten};

/// Large charts render a few MiB, most of it the schemas of their custom resources.
pub const MAX_BYTES: usize = 16 << 20;
const MAX_VALUES: usize = 1_000_000;
const MAX_DEPTH: usize = 64;

/// Where workloads keep their pod. Custom ones, such as Argo's Rollout, mostly do as Deployments do.
const TEMPLATES: [&str; 3] = ["/spec/template", "/spec/jobTemplate/spec/template", "/template"];
/// One of these with no containers is misindented or misspelt.
const BUILT_IN: [&str; 9] = [
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "Pod",
    "PodTemplate",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
];

pub struct Workload {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    pub manifest: Manifest,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "it is past the limit of {} MiB, {MAX_VALUES} values with its aliases expanded, or \
         {MAX_DEPTH} levels; check a part of it at a time",
        MAX_BYTES >> 20
    )]
    TooLarge,
    #[error("it is not YAML or JSON: {0}")]
    Syntax(String),
    #[error("document {0} has no `kind`, so it is not a Kubernetes object")]
    NoKind(usize),
    #[error("{object} is not valid: {cause}")]
    Object { object: String, cause: String },
}

/// In the order of the text. Objects that make no pod are passed over.
pub fn parse(text: &str) -> Result<Vec<Workload>, Error> {
    parse_within(text, MAX_VALUES)
}

fn parse_within(text: &str, max_values: usize) -> Result<Vec<Workload>, Error> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_total_scalar_bytes: MAX_BYTES,
            max_nodes: max_values,
            max_events: 4 * max_values,
            max_documents: max_values,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(explain)?;
    let mut workloads = Vec::new();
    for (index, mut document) in documents.into_iter().enumerate() {
        // Helm prints this before a chart that it has pulled from a registry.
        if document.get("Pulled").is_none() {
            // Kubernetes takes a null for an absent field, and templates leave many.
            strip_nulls(&mut document);
            collect(&document, index + 1, &mut workloads)?;
        }
    }
    Ok(workloads)
}

fn explain(error: serde_saphyr::Error) -> Error {
    use serde_saphyr::Error::*;
    match error {
        Budget { .. }
        | AliasError { .. }
        | AliasExpansionLimitExceeded { .. }
        | AliasReplayLimitExceeded { .. } => Error::TooLarge,
        _ => Error::Syntax(shorten(&error.render_with_formatter(&UserMessageFormatter), 400)),
    }
}

fn collect(object: &Value, document: usize, workloads: &mut Vec<Workload>) -> Result<(), Error> {
    let kind = object["kind"].as_str().ok_or(Error::NoKind(document))?.trim();
    if let Some(items) = object["items"].as_array() {
        return items.iter().try_for_each(|item| collect(item, document, workloads));
    }
    let metadata = &object["metadata"];
    let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or("-");
    let invalid = |cause: String| Error::Object {
        object: escape(&shorten(&format!("{kind} {name}"), 200), &[]),
        cause: shorten(&cause, 400),
    };
    // Taken for some other kind, a misspelt workload would pass unchecked.
    let is_kind =
        kind.starts_with(char::is_uppercase) && kind.chars().all(|c| c.is_ascii_alphanumeric());
    if !is_kind || BUILT_IN.iter().any(|known| known.eq_ignore_ascii_case(kind) && *known != kind) {
        return Err(invalid("its `kind` is misspelt".to_owned()));
    }
    let templates = TEMPLATES.iter().filter_map(|place| object.pointer(place));
    let mut templates = (kind == "Pod").then_some(object).into_iter().chain(templates);
    let Some(template) = templates.find(|it| it["spec"]["containers"].is_array()) else {
        if BUILT_IN.contains(&kind) && is_built_in(object) {
            return Err(invalid("its pod has no list of `containers`".to_owned()));
        }
        return Ok(());
    };
    let mut manifest =
        Manifest::deserialize(template).map_err(|error| invalid(error.to_string()))?;
    // A StatefulSet's controller puts these in place of any volume of the same name, as a later
    // volume does here.
    for claim in object["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let own = claim["metadata"]["name"].as_str().unwrap_or_default();
        let source = json!({"claimName": format!("{own}-{name}-0")});
        let volume = serde_json::from_value(json!({"name": own, "persistentVolumeClaim": source}));
        manifest.spec.volumes.push(volume.map_err(|error| invalid(error.to_string()))?);
    }
    let namespace = metadata["namespace"].as_str().map(str::trim).filter(|it| !it.is_empty());
    if !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(invalid("its name has a space or a letter that is not ASCII".to_owned()));
    }
    // It chooses the profile.
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if namespace.is_some_and(|it| !it.chars().all(is_plain)) {
        return Err(invalid("its namespace must be small letters, digits and hyphens".to_owned()));
    }
    let (kind, name, namespace) = (kind.to_owned(), name.to_owned(), namespace.map(str::to_owned));
    workloads.push(Workload { kind, name, namespace, manifest });
    Ok(())
}

/// Custom resources may share a built-in kind's name, and their groups have a dot.
fn is_built_in(object: &Value) -> bool {
    !object["apiVersion"].as_str().unwrap_or_default().contains('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "{spec: {containers: [{name: app, resources: {requests: {cpu: 2}}}]}}";

    fn found(text: &str) -> Vec<String> {
        let describe = |it: Workload| {
            assert_eq!(it.manifest.spec.request("cpu").count(), 2);
            format!("{} {}", it.kind, it.name)
        };
        parse(text).unwrap().into_iter().map(describe).collect()
    }

    fn complaint(text: &str) -> String {
        parse(text).err().unwrap().to_string()
    }

    #[test]
    fn every_kind_of_workload_is_found_among_other_objects() {
        let text = format!(
            "Pulled: registry.test/chart\nDigest: sha256:00\n---\n# empty\n---\n\
             {{kind: Service, metadata: {{name: s}}}}\n---\n\
             {{kind: ConfigMap, data: {{80: a, on: 1.10}}}}\n---\n\
             {{kind: Deployment, metadata: {{name: a, labels: }}, spec: {{template: {POD}}}}}\n---\n\
             {{kind: CronJob, spec: {{jobTemplate: {{spec: {{template: {POD}}}}}}}}}\n---\n\
             {{kind: List, items: [{{kind: Pod, metadata: {{generateName: c-}}, <<: {POD}}}]}}\n---\n\
             {{apiVersion: batch.volcano.sh/v1, kind: Job, spec: {{}}}}\n---\n\
             {{kind: Rollout, metadata: {{name: d}}, spec: {{template: {POD}}}}}\n"
        );
        assert_eq!(found(&text), ["Deployment a", "CronJob -", "Pod c-", "Rollout d"]);
    }

    #[test]
    fn a_stateful_sets_claim_replaces_the_volume_of_its_name() {
        let text = "{kind: StatefulSet, metadata: {name: db}, spec: {
            volumeClaimTemplates: [{metadata: {name: data}}],
            template: {spec: {
                volumes: [{name: data, emptyDir: {}}], containers: [{volumeMounts: [{name: data}]}]}}}}";
        let spec = parse(text).unwrap().remove(0).manifest.spec;
        let claims = Vec::from_iter(spec.mounts().map(|(.., volume)| volume.claim("db-0")));
        assert_eq!(claims, [Some("data-db-0".to_owned())]);
    }

    #[test]
    fn a_switch_is_read_as_kubectl_reads_it() {
        let workloads = parse("{kind: Pod, spec: {hostPID: yes, containers: []}}").unwrap();
        assert!(workloads[0].manifest.spec.host_pid);
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        for (text, expected) in [
            ("kind: Service\n---\nKind: Pod", "document 2 has no `kind`"),
            ("{kind: Job, metadata: {name: a}, spec: {containers: []}}", "Job a is not valid"),
            ("{kind: Pod, spec: {containers: [{resources: {limits: {memory: 4GB}}}]}}", "\"4GB\""),
            ("{kind: Statefulset}", "`kind` is misspelt"),
            (r#"{kind: Pod, metadata: {name: "a\nb"}}"#, r"Pod a\nb is not valid"),
            ("{kind: pod}", "`kind` is misspelt"),
            ("{kind: Pod, metadata: {namespace: Shop}, spec: {containers: []}}", "its namespace"),
            ("kind: Pod\nspec: {}\nkind: Service", "line 3"),
            ("kind: Pod\nspec:\n  containers: [", "not YAML"),
        ] {
            assert!(complaint(text).contains(expected), "{}", complaint(text));
        }
    }

    #[test]
    fn nesting_and_aliases_have_limits() {
        let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        for text in ["- ".repeat(100), format!("a0: &a0 x\n{}", doubling.collect::<String>())] {
            assert!(matches!(parse_within(&text, 1000), Err(Error::TooLarge)), "{text}");
        }
        assert!(complaint(&"- ".repeat(100)).contains("past the limit"));
    }
}
