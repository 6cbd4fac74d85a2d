//! The rules' cases. A pod is written as YAML, and the operator's settings as variables.

mod annotations;
mod network;
mod node;
mod sizes;
mod tenants;
mod volumes;

use super::{Choice, Facts, Finding, check};
use crate::pod::{Code, Effect};
use crate::{config, profile};

/// As its manifest alone describes it.
fn pod(manifest: &str) -> Facts {
    Facts::of_manifest("shop", "web", serde_saphyr::from_str(manifest).unwrap())
}

fn pod_with_spec(spec: &str) -> Facts {
    pod(&format!("spec: {{{spec}}}"))
}

/// `annotations` have the prefix of Kata's hypervisor settings.
fn annotated(annotations: &[(&str, &str)], spec: &str) -> Facts {
    let annotations = annotations
        .iter()
        .map(|(name, value)| format!("io.katacontainers.config.hypervisor.{name}: {value:?}"));
    let annotations = Vec::from_iter(annotations).join(", ");
    pod(&format!("{{metadata: {{annotations: {{{annotations}}}}}, spec: {{{spec}}}}}"))
}

fn profile(name: &str, settings: &[(&str, &str)]) -> profile::Options {
    let (config, _) = config::load::<config::Serve>(config::tests::input(settings)).unwrap();
    profile::Options { name: name.to_owned(), ..config.default_profile }
}

fn findings_under(pod: &Facts, profiles: &[&profile::Options]) -> Vec<Finding> {
    check(pod, &Choice::new(profiles.to_vec(), pod.manifest.as_ref()))
}

fn findings(pod: &Facts) -> Vec<Finding> {
    findings_under(pod, &[&profile("default", &[])])
}

#[track_caller]
fn assert_clean(findings: &[Finding]) {
    assert_eq!(findings, []);
}

/// The only finding is a refusal with that code and these words.
#[track_caller]
fn assert_refused(findings: &[Finding], code: Code, words: &str) {
    assert_only(findings, code, true, words);
}

#[track_caller]
fn assert_warned(findings: &[Finding], code: Code, words: &str) {
    assert_only(findings, code, false, words);
}

#[track_caller]
fn assert_only(findings: &[Finding], code: Code, refuses: bool, words: &str) {
    let [only] = findings else { panic!("expected only {code}, and found {findings:#?}") };
    assert_eq!((only.code, only.refuses()), (code, refuses), "{only}");
    assert!(only.to_string().contains(words), "expected {words:?} in: {only}");
}

#[test]
fn a_pod_hears_of_all_its_faults_at_once_and_the_operator_may_allow_some() {
    let pod = pod_with_spec(
        "hostPID: true, volumes: [{name: data, nfs: {path: /a/b}}],
         containers: [{volumeMounts: [{name: data}], volumeDevices: [{name: raw}]}]",
    );
    let lenient = profile("default", &[("ALLOW_DIFFERENCES", "CopiedVolume")]);
    let found = findings_under(&pod, &[&lenient]);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.code, it.refuses()))),
        [(Code::CopiedVolume, false), (Code::BlockVolume, true), (Code::HostNamespace, true)]
    );
}

#[test]
fn the_manual_has_a_row_for_each_code_under_the_right_heading() {
    let manual = std::fs::read_to_string("docs/reference/codes.md").unwrap();
    for (heading, effect) in [
        ("## Always refused", Effect::Refuses),
        ("## Refused unless allowed", Effect::RefusesByDefault),
        ("## Warnings", Effect::Warns),
    ] {
        let section = manual.split(heading).nth(1).unwrap().split("\n#").next().unwrap();
        let rows = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
        let codes = Code::ALL.iter().filter(|code| code.effect() == effect).map(|code| code.name());
        assert_eq!(Vec::from_iter(rows), Vec::from_iter(codes), "{heading}");
    }
}
