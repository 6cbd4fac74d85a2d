//! What admission would say of a manifest's workloads, or of a cluster's running peer pods.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, anyhow, ensure};
use serde::Serialize;

use crate::admission::{self, Choice, Facts, Finding, RUNTIME_CLASS};
use crate::azure::NoFit;
use crate::cli::output::{self, Table};
use crate::cluster::{self, Backing, Cluster};
use crate::config;
use crate::pod::{Spec, VM_RESOURCE};
use crate::profile::Profiles;
use crate::workloads::{self, Workload};

/// Ours, and that of Kata's chart.
const USUAL_CLASSES: [&str; 2] = [RUNTIME_CLASS, "kata-remote"];

#[derive(Serialize)]
pub struct Verdict {
    kind: String,
    namespace: String,
    name: String,
    /// If not, the rest says what it would get as one.
    is_peer_pod: bool,
    profile: String,
    /// Its first choice, if it is not refused.
    size: Option<String>,
    findings: Vec<Finding>,
}

impl Verdict {
    pub fn passes(&self) -> bool {
        !self.is_peer_pod || !self.is_refused()
    }

    fn is_refused(&self) -> bool {
        self.findings.iter().any(Finding::refuses)
    }
}

/// `cluster` tells what a manifest cannot: RuntimeClasses, quotas, and what is behind a claim.
pub async fn of_file(
    file: &Path,
    profiles: &Profiles,
    cluster: Option<&Cluster>,
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Verdict>> {
    let workloads = read(file).with_context(|| format!("cannot check {}", file.display()))?;
    let judge = Judge::new(profiles, cluster).await;
    let mut verdicts = Vec::new();
    for mut workload in workloads {
        // As the API server would.
        let spec = &mut workload.manifest.spec;
        if spec.runtime_class_name.as_deref().is_none_or(|class| class == RUNTIME_CLASS) {
            spec.overhead.insert(VM_RESOURCE.to_owned(), "1".parse()?);
        }
        workload.namespace.get_or_insert_with(|| namespace.unwrap_or("default").to_owned());
        verdicts.push(judge.judge(workload).await?);
    }
    Ok(verdicts)
}

fn read(file: &Path) -> anyhow::Result<Vec<Workload>> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(workloads::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= workloads::MAX_BYTES, workloads::Error::TooLarge);
    let text = config::decode(&bytes).map_err(|expected| anyhow!("expected {expected}"))?;
    let workloads = workloads::parse(&text)?;
    ensure!(!workloads.is_empty(), "it has no Pod, Deployment or other workload");
    Ok(workloads)
}

/// The peer pods that would be refused at their next start.
pub async fn refused_in(
    cluster: &Cluster,
    profiles: &Profiles,
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Verdict>> {
    let judge = Judge::new(profiles, Some(cluster)).await;
    let mut refused = Vec::new();
    for (pod, manifest) in cluster.live_pods(namespace, |it| judge.is_peer_pod(it)).await? {
        let (kind, name, namespace) = ("Pod".to_owned(), pod.name, Some(pod.namespace));
        let verdict = judge.judge(Workload { kind, name, namespace, manifest }).await?;
        refused.extend(Some(verdict).filter(Verdict::is_refused));
    }
    Ok(refused)
}

struct Judge<'a> {
    profiles: &'a Profiles,
    cluster: Option<&'a Cluster>,
    /// The cluster's RuntimeClasses with Kata's remote handler.
    classes: Vec<String>,
}

impl<'a> Judge<'a> {
    async fn new(profiles: &'a Profiles, cluster: Option<&'a Cluster>) -> Self {
        let classes = match cluster {
            Some(cluster) => cluster.remote_runtime_classes().await.unwrap_or_else(|error| {
                output::note(&format!("warning: only the usual RuntimeClasses are known: {error}"));
                Vec::new()
            }),
            None => Vec::new(),
        };
        Self { profiles, cluster, classes }
    }

    fn is_peer_pod(&self, spec: &Spec) -> bool {
        spec.runtime_class_name.as_ref().is_some_and(|class| {
            USUAL_CLASSES.contains(&class.as_str())
                || self.classes.contains(class)
                || spec.vms_counted() > 0
        })
    }

    async fn judge(&self, workload: Workload) -> anyhow::Result<Verdict> {
        let Workload { kind, name, namespace, manifest } = workload;
        let namespace = namespace.unwrap_or_default();
        let is_peer_pod = self.is_peer_pod(&manifest.spec);
        let mut facts = Facts::of_manifest(&namespace, &name, manifest);
        if let Some(cluster) = self.cluster {
            add_what_the_cluster_knows(cluster, &mut facts).await?;
        }
        let matching = self.profiles.of(&namespace);
        let choice =
            Choice::new(matching.iter().map(|it| &it.options).collect(), facts.manifest.as_ref());
        let profile = matching[choice.index];
        let (image, demand) = (admission::image(&facts, &choice), admission::demand(&facts));
        let size = match profile.azure.fit(&image, &demand).await {
            Ok(fit) => fit.placements.into_iter().next().map(|it| it.size.name),
            Err(unknown @ NoFit::Unknown(_)) => return Err(unknown.into()),
            Err(no_fit) => {
                facts.no_fit = Some(no_fit);
                None
            }
        };
        if let Some(initdata) = facts.valid_initdata() {
            facts.user_data = profile.options.guest.excess_with(initdata);
        }
        let findings = admission::check(&facts, &choice);
        let size = size.filter(|_| !findings.iter().any(Finding::refuses));
        let profile = profile.name().to_owned();
        Ok(Verdict { kind, namespace, name, is_peer_pod, profile, size, findings })
    }
}

async fn add_what_the_cluster_knows(
    cluster: &Cluster,
    facts: &mut Facts,
) -> Result<(), cluster::Error> {
    for (volume, claim) in facts.storage.undecided.clone() {
        match cluster.backing(&facts.namespace, &claim).await? {
            Backing::Unknown => {}
            Backing::MountedOnNode => facts.storage.decide(&volume, false),
            Backing::Direct { is_encrypted } => {
                facts.storage.decide(&volume, true);
                facts.storage.disks += 1;
                facts.storage.encrypted.extend(is_encrypted.then_some(volume));
            }
        }
    }
    if facts.is_uncounted() {
        facts.quota = cluster.quota_on_vms(&facts.namespace).await?;
    }
    Ok(())
}

pub fn print_refused(refused: &[Verdict]) -> io::Result<()> {
    if refused.is_empty() {
        return output::print(
            "\nThis release would refuse no running peer pod, as far as their Pods can tell\n",
        );
    }
    output::print("\nThis release would refuse these running peer pods at their next start\n\n")?;
    print(refused)
}

pub fn print(verdicts: &[Verdict]) -> io::Result<()> {
    let plain = Style::new();
    let mut table = Table::new(&["WORKLOAD", "RESULT", "DETAIL"]);
    for verdict in verdicts {
        let Verdict { kind, namespace, name, profile, size, findings, .. } = verdict;
        let workload = format!("{kind} {namespace}/{name}");
        let outcome = match size {
            Some(size) => format!("{size}, with the profile {profile}"),
            None => format!("no VM, with the profile {profile}"),
        };
        if !verdict.is_peer_pod {
            let refusals = findings.iter().filter(|it| it.refuses()).map(|it| it.code.name());
            let outcome = match size {
                Some(size) => format!("get {size}"),
                None => format!("be refused: {}", Vec::from_iter(refusals).join(", ")),
            };
            let detail = format!("with `runtimeClassName: {RUNTIME_CLASS}` it would {outcome}");
            table.row([&*workload, "no peer pod", &detail]);
            continue;
        }
        let (colour, result) = match verdict.is_refused() {
            true => (AnsiColor::Red, "refused"),
            false => (AnsiColor::Green, "starts"),
        };
        table.styled_row([(plain, &*workload), (colour.on_default(), result), (plain, &outcome)]);
        for finding @ Finding { code, message, fix, .. } in findings {
            let severity = if finding.refuses() { "" } else { "warning" };
            table.row(["", severity, &format!("{code}: {message}")]);
            table.row(["", "", &format!("fix: {fix}")]);
        }
    }
    table.print()
}
