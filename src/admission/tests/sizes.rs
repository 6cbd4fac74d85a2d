use super::*;
use crate::admission::{Passed, demand};
use crate::azure::{Offer, Size};

/// The sizes that the pod may get, best first, or why there is none. `allowed` is the operator's
/// list, and `default` comes without its `Standard_` too.
fn sizes(default: &str, allowed: &str, pod: Facts) -> Result<String, String> {
    let catalogue = [
        ("DC2_snp", 2, 8, 0, "SNP"),
        ("DC4_snp", 4, 16, 0, "SNP"),
        ("DC8_snp", 8, 32, 0, "SNP"),
        ("DC2_tdx", 2, 8, 0, "TDX"),
        ("DC8_tdx", 8, 32, 0, "TDX"),
        ("NC4as_T4_v3", 4, 28, 1, "SNP"),
        ("NCC40ads_H100_v5", 40, 320, 1, "SNP"),
    ];
    let catalogue = catalogue.map(|(name, vcpus, gib, gpus, tee)| Size {
        name: format!("Standard_{name}"),
        vcpus,
        memory_mib: gib * 1024,
        gpus,
        tee: Some(tee.to_owned()),
        ..Size::default()
    });
    let full =
        |list: &str| Vec::from_iter(list.split(' ').map(|it| format!("Standard_{it}"))).join(",");
    let settings =
        [("AZURE_INSTANCE_SIZE", &*full(default)), ("AZURE_INSTANCE_SIZES", &full(allowed))];
    let profile = profile("default", &settings);
    match Offer::of(&profile.azure.image, &catalogue).fit(&profile.azure, &demand(&pod)) {
        Ok(fit) => {
            let names =
                fit.placements.iter().map(|it| it.size.name.trim_start_matches("Standard_"));
            Ok(Vec::from_iter(names).join(" "))
        }
        Err(no_fit) => {
            let found = findings_under(&Facts { no_fit: Some(no_fit), ..pod }, &[&profile]);
            assert_refused(&found, Code::NoSize, "AZURE_INSTANCE_SIZES");
            Err(found[0].message.clone())
        }
    }
}

fn best(pod: Facts) -> Option<String> {
    let all = sizes("DC2_snp", "DC2_snp DC4_snp DC8_snp NC4as_T4_v3 NCC40ads_H100_v5", pod).ok()?;
    all.split(' ').next().map(str::to_owned)
}

fn with(resources: &str) -> String {
    format!("containers: [{{resources: {{{resources}}}}}]")
}

#[test]
fn a_size_holds_the_requests_with_a_margin_and_the_limits() {
    for (resources, size) in [
        ("", Some("DC2_snp")),
        ("requests: {memory: 7Gi, cpu: 2}", Some("DC2_snp")),
        ("requests: {memory: 7169Mi}", Some("DC4_snp")),
        ("limits: {memory: 8Gi}", Some("DC4_snp")),
        ("requests: {memory: 1Gi}, limits: {memory: 8Gi}", Some("DC2_snp")),
        ("requests: {memory: 1Gi}, limits: {memory: 9Gi}", Some("DC4_snp")),
        ("requests: {memory: 20Gi}", Some("DC8_snp")),
        ("requests: {cpu: 6}", Some("DC8_snp")),
        ("requests: {cpu: 8001m}", None),
        ("requests: {memory: 9Ei}", None),
    ] {
        assert_eq!(best(pod_with_spec(&with(resources))).as_deref(), size, "{resources}");
    }
}

#[test]
fn requests_that_were_moved_to_annotations_count_beside_those_that_were_not() {
    let spec = with("requests: {cpu: 1}");
    let moved =
        format!("{{metadata: {{annotations: {{peerpod-azure/cpu: 1500m}}}}, spec: {{{spec}}}}}");
    assert_eq!(best(pod(&moved)).unwrap(), "DC4_snp");
    assert_eq!(
        best(pod("metadata: {annotations: {peerpod-azure/memory: 16Gi}}")).unwrap(),
        "DC8_snp"
    );
}

#[test]
fn a_named_size_must_hold_the_requests_and_the_gpus_but_not_the_limits() {
    let named = ("machine_type", "Standard_DC2_snp");
    let bursting = with("requests: {cpu: 1}, limits: {cpu: 16}");
    assert_eq!(best(annotated(&[named], &bursting)).unwrap(), "DC2_snp");
    for pod in [
        annotated(&[named], &with("requests: {memory: 20Gi}")),
        annotated(&[named], &with("requests: {cpu: 6}")),
        annotated(&[named, ("default_memory", "20480")], ""),
        annotated(&[named, ("default_gpus", "1")], ""),
        Facts { manifest: None, ..annotated(&[named, ("default_vcpus", "6")], "") },
    ] {
        assert_eq!(best(pod), None);
    }
}

#[test]
fn a_gpu_is_of_the_model_that_the_pod_names() {
    let asking = |model| annotated(&[("default_gpus", "1"), ("default_gpu_model", model)], "");
    for (model, size) in [
        ("", Some("NC4as_T4_v3")),
        ("Tesla T4", Some("NC4as_T4_v3")),
        ("h100", Some("NCC40ads_H100_v5")),
        ("h10", None),
        ("v5", None),
    ] {
        assert_eq!(best(asking(model)).as_deref(), size, "{model}");
    }
    let refusal = sizes("DC2_snp", "NC4as_T4_v3", asking("h100")).unwrap_err();
    assert!(refusal.contains("another model of GPU"), "{refusal}");
}

#[test]
fn the_default_comes_first_whenever_it_fits_and_its_tee_holds_when_it_does_not() {
    let cpus = |count: &str| pod_with_spec(&with(&format!("limits: {{cpu: {count}}}")));
    let all = "DC2_snp DC4_snp DC8_snp DC2_tdx DC8_tdx";
    assert_eq!(sizes("DC2_tdx", all, cpus("1")).unwrap(), "DC2_tdx DC8_tdx");
    assert_eq!(sizes("DC2_tdx", all, cpus("3")).unwrap(), "DC8_tdx");
    assert_eq!(sizes("DC4_snp", all, cpus("1")).unwrap(), "DC4_snp DC2_snp DC8_snp");
    assert_eq!(sizes("DC2_snp", "DC4_snp", cpus("1")).unwrap(), "DC2_snp DC4_snp");
    let refusal = sizes("DC2_tdx", "DC2_tdx DC4_snp", cpus("3")).unwrap_err();
    assert!(refusal.contains("AZURE_ALLOW_TEE_CHANGE"), "{refusal}");
}

#[test]
fn the_defaults_of_runtime_rs_ask_for_nothing() {
    let passing = |vcpus: &'static str, memory: &'static str, pod: Facts| {
        let value = |key: &str| match key.rsplit('.').next() {
            Some("default_vcpus") => Some(vcpus),
            Some("default_memory") => Some(memory),
            _ => None,
        };
        let demand = demand(&Facts { passed: Passed::new(value), ..pod });
        (demand.vcpus, demand.memory_mib)
    };
    assert_eq!(passing("1", "2048", pod("{}")), (0, 0));
    assert_eq!(passing("1", "2048", annotated(&[("default_memory", "2048")], "")), (0, 2048));
    // These are the operator's, from the shim's configuration.
    assert_eq!(passing("3.5", "16384", pod("{}")), (4, 16384));
}
