use super::*;

#[test]
fn what_belongs_to_the_node_is_refused() {
    let gpu = "runtimeClassName: peerpod, containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]";
    for (spec, code, words) in [
        ("hostPID: true, hostIPC: true", Code::HostNamespace, "hostPID, hostIPC"),
        (
            "containers: [{resources: {limits: {hugepages-2Mi: 4Mi}}}]",
            Code::NodeDevice,
            "hugepages",
        ),
        ("initContainers: [{resources: {limits: {a.io/fuse: 1}}}]", Code::NodeDevice, "a.io/fuse"),
        ("resourceClaims: [{name: fpga}]", Code::NodeDevice, "the resource claim fpga"),
        (gpu, Code::NodeDevice, "default_gpus"),
        ("securityContext: {seccompProfile: {type: Localhost}}", Code::SecurityProfile, "seccomp"),
        (
            "containers: [{securityContext: {appArmorProfile: {type: Localhost}}}]",
            Code::SecurityProfile,
            "AppArmor",
        ),
    ] {
        assert_refused(&findings(&pod_with_spec(spec)), code, words);
    }
    let old_style =
        "metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/a: localhost/b}}";
    assert_refused(&findings(&pod(old_style)), Code::SecurityProfile, "AppArmor");
}

#[test]
fn a_socket_or_a_device_is_refused_even_if_it_is_read_only() {
    let mounting = |source| {
        let mount = "containers: [{volumeMounts: [{name: s, readOnly: true}]}]";
        findings(&pod_with_spec(&format!("volumes: [{{name: s, {source}}}], {mount}")))
    };
    for source in [
        "hostPath: {path: /run/a, type: Socket}",
        "hostPath: {path: /var/run/docker.sock}",
        "hostPath: {path: /dev/kvm}",
        "csi: {driver: csi.spiffe.io}",
    ] {
        assert_refused(&mounting(source), Code::NodeDevice, "the socket or device s");
    }
    assert_clean(&mounting("hostPath: {path: /devices}"));
}

#[test]
fn the_nodes_network_cannot_be_allowed() {
    let lenient = profile("default", &[("ALLOW_DIFFERENCES", "HostNamespace")]);
    let mut found = findings_under(&pod_with_spec("hostNetwork: true"), &[&lenient]);
    found.retain(Finding::refuses);
    assert_refused(&found, Code::PodNetwork, "hostNetwork");
}

#[test]
fn a_restricted_pod_starts() {
    assert_clean(&findings(&pod_with_spec(
        "securityContext: {seccompProfile: {type: RuntimeDefault}, fsGroup: 1}, hostPID: false,
         containers: [{resources: {limits: {
            cpu: 1, memory: 1Gi, ephemeral-storage: 1Gi, kata.peerpods.io/vm: 1, a.io/b: 0}}}]",
    )));
}
