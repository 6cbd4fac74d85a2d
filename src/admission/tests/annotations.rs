use super::*;
use crate::admission::{INITDATA, Passed};
use crate::guest::Initdata;

fn initdata(data: &str) -> Initdata {
    let toml = format!("algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n{data}");
    Initdata::from_toml(&toml.into()).unwrap()
}

#[test]
fn initdata_that_the_shim_did_not_pass_on_is_refused_under_either_name() {
    for key in INITDATA {
        let mut pod = pod(&format!("metadata: {{annotations: {{{key}: x}}}}"));
        assert_refused(&findings(&pod), Code::InitdataInvalid, "base64");
        pod.initdata = None;
        assert_refused(&findings(&pod), Code::InitdataDropped, key);
        pod.initdata = Some(Ok(initdata("'aa.toml' = ''")));
        assert_clean(&findings(&pod));
    }
}

#[test]
fn initdata_without_the_attestation_agents_file_is_refused_whoever_gave_it() {
    let incomplete = initdata("'policy.rego' = ''");
    let pod = Facts { initdata: Some(Ok(incomplete.clone())), ..Facts::default() };
    assert_refused(
        &findings(&pod),
        Code::InitdataIncomplete,
        "the pod's initdata has no \"aa.toml\"",
    );

    let mut operators = profile("default", &[]);
    operators.guest.initdata = Some(incomplete);
    let found = findings_under(&Facts::default(), &[&operators]);
    assert_refused(&found, Code::InitdataIncomplete, "the setting INITDATA has no \"aa.toml\"");
    let pod = Facts { initdata: Some(Ok(initdata("'aa.toml' = ''"))), ..Facts::default() };
    assert_clean(&findings_under(&pod, &[&operators]));
}

#[test]
fn an_annotation_that_does_not_reach_the_vm_is_refused() {
    for annotation in
        [("machine_type", "Standard_A"), ("default_memory", "4096"), ("default_gpus", "1")]
    {
        let mut pod = annotated(&[annotation], "containers: [{resources: {limits: {cpu: 1}}}]");
        assert_clean(&findings(&pod));
        pod.passed = Passed::default();
        assert_refused(&findings(&pod), Code::AnnotationDropped, annotation.0);
    }
    let kernel = annotated(&[("kernel_params", "agent.image_policy_file=a")], "");
    assert_refused(&findings(&kernel), Code::AnnotationDropped, "kernel_params");
}

#[test]
fn an_annotation_that_makes_no_sense_is_refused() {
    for annotation in [
        ("default_vcpus", "two"),
        ("default_memory", "-1"),
        ("image", "ubuntu"),
        ("default_gpu_model", "h100"),
    ] {
        let found = findings(&annotated(&[annotation], ""));
        assert_refused(&found, Code::AnnotationInvalid, annotation.0);
    }
    let model = "metadata: {annotations: {io.katacontainers.config.runtime.internetworking_model: tcfilter}}";
    assert_refused(&findings(&pod(model)), Code::AnnotationInvalid, "internetworking_model");
    let moved = pod("metadata: {annotations: {peerpod-azure/memory: 4GB}}");
    assert_refused(&findings(&moved), Code::AnnotationInvalid, "4GB");
}

#[test]
fn of_the_agents_settings_only_those_that_are_sent_in_calls_work() {
    let with = |name| {
        pod(&format!("metadata: {{annotations: {{io.katacontainers.config.agent.{name}: a}}}}"))
    };
    assert_clean(&findings(&with("policy")));
    assert_warned(&findings(&with("cdh_api_timeout")), Code::AnnotationIgnored, "cdh_api_timeout");
}
