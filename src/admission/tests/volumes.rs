use super::*;
use crate::admission::Storage;
use crate::pod::Volume;

fn published(name: &str) -> Volume {
    Volume {
        lun: 0,
        target_path: format!("/var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/{name}/mount"),
        ..Volume::default()
    }
}

/// On a node that has these direct volumes for it.
fn on_node(spec: &str, direct: &[Volume]) -> Facts {
    let mut pod = pod_with_spec(spec);
    pod.storage = Storage::on_node("web", pod.spec(), direct);
    pod
}

fn mounting(source: &str, mount: &str) -> String {
    format!(
        "volumes: [{{name: data, {source}}}], containers: [{{volumeMounts: [{{name: data, {mount}}}]}}]"
    )
}

const CLAIM: &str = "persistentVolumeClaim: {claimName: c}";

#[test]
fn a_writable_mount_of_anything_that_outlives_the_pod_is_refused() {
    for source in [
        CLAIM,
        "ephemeral: {volumeClaimTemplate: {spec: {}}}",
        "nfs: {server: a, path: /b}",
        "hostPath: {path: /var/log}",
        "csi: {driver: file.csi.azure.com}",
        "azureDisk: {diskName: a}",
        "ofTheFuture: {}",
    ] {
        let kind = source.split(':').next().unwrap();
        let writable = on_node(&mounting(source, ""), &[]);
        assert_refused(&findings(&writable), Code::CopiedVolume, &format!("data ({kind})"));
        assert_clean(&findings(&on_node(&mounting(source, "readOnly: true"), &[])));
    }
    let by_init =
        "volumes: [{name: data, hostPath: {}}], initContainers: [{volumeMounts: [{name: data}]}],
        containers: [{volumeMounts: [{name: data, readOnly: true}]}]";
    assert_refused(&findings(&on_node(by_init, &[])), Code::CopiedVolume, "data");
}

#[test]
fn volumes_that_lose_nothing_start() {
    for source in [
        "",
        "emptyDir: {medium: Memory}",
        "configMap: {name: a, items: [{key: a, path: a}]}",
        "secret: {secretName: a}",
        "projected: {sources: [{serviceAccountToken: {path: token}}]}",
        "downwardAPI: {}",
        "image: {reference: a/b}",
        "csi: {driver: secrets-store.csi.k8s.io, readOnly: true}",
        "persistentVolumeClaim: {claimName: c, readOnly: true}",
    ] {
        assert_clean(&findings(&on_node(&mounting(source, ""), &[])));
    }
    assert_clean(&findings(&on_node("volumes: [{name: unused, hostPath: {}}]", &[])));
    assert_clean(&findings(&on_node(&mounting(CLAIM, ""), &[published("pvc-1")])));
    assert_clean(&findings(&on_node(&mounting("csi: {}", ""), &[published("data")])));
}

#[test]
fn a_direct_volume_does_not_vouch_for_another_claim() {
    let mounts = "containers: [{volumeMounts: [{name: a}, {name: b}]}]";
    let claims = format!("volumes: [{{name: a, {CLAIM}}}, {{name: b, ephemeral: {{}}}}], {mounts}");
    let mut pod = on_node(&claims, &[published("pvc-1")]);
    assert_refused(&findings(&pod), Code::CopiedVolume, "b (the claim web-b, unless it is a peer");
    pod.storage.decide("a", true);
    pod.storage.decide("b", false);
    assert_refused(&findings(&pod), Code::CopiedVolume, "the volume b (ephemeral) in");

    let inline = format!("volumes: [{{name: a, csi: {{}}}}, {{name: b, {CLAIM}}}], {mounts}");
    let pod = on_node(&inline, &[published("a")]);
    assert_refused(&findings(&pod), Code::CopiedVolume, "the volume b (persistentVolumeClaim) in");
}

#[test]
fn an_encrypted_direct_volume_is_refused_with_or_without_the_pod() {
    let volume = Volume { is_encrypted: true, ..published("pvc-1") };
    let storage = Storage::on_node("web", None, std::slice::from_ref(&volume));
    for pod in [on_node(&mounting(CLAIM, ""), &[volume]), Facts { storage, ..Facts::default() }] {
        assert_refused(&findings(&pod), Code::EncryptedVolume, "pvc-1");
    }
}

#[test]
fn mounts_that_a_vm_cannot_make_are_refused() {
    let direct = [published("pvc-1")];
    for (spec, code) in [
        ("containers: [{volumeDevices: [{name: data}]}]".to_owned(), Code::BlockVolume),
        (mounting(CLAIM, "mountPropagation: HostToContainer"), Code::MountPropagation),
    ] {
        assert_refused(&findings(&on_node(&spec, &direct)), code, "volume data");
    }
    assert_clean(&findings(&on_node(&mounting(CLAIM, "mountPropagation: None"), &direct)));
    assert_clean(&findings(&on_node(&mounting(CLAIM, "subPath: a, readOnly: true"), &[])));
}

#[test]
fn a_sub_path_needs_to_know_which_disk_its_claim_is() {
    let alone = on_node(&mounting(CLAIM, "subPath: a"), &[published("pvc-1")]);
    assert_clean(&findings(&alone));
    assert_eq!(alone.storage.luns, [("data".into(), 0)].into());

    let disks = [published("pvc-1"), Volume { lun: 1, ..published("pvc-2") }];
    let two = |mount: &str| {
        let volumes = format!("volumes: [{{name: a, {CLAIM}}}, {{name: b, ephemeral: {{}}}}]");
        let mounts = format!("containers: [{{volumeMounts: [{{name: a}}, {{name: b, {mount}}}]}}]");
        on_node(&format!("{volumes}, {mounts}"), &disks)
    };
    assert_clean(&findings(&two("")));
    let mut pod = two("subPathExpr: $(A)");
    assert_refused(&findings(&pod), Code::VolumeSubPath, "claim web-b");
    pod.storage.match_claim("b", Some(&disks[1]));
    assert_clean(&findings(&pod));
    assert_eq!(pod.storage.luns, [("b".into(), 1)].into());
    pod.storage.match_claim("a", None);
    assert_refused(&findings(&pod), Code::CopiedVolume, "volume a (");
}

#[test]
fn nested_files_are_refused_only_where_an_update_would_mix_them_up() {
    let twins = "configMap: {items: [{path: a/key}, {path: b/key}]}";
    assert_refused(&findings(&on_node(&mounting(twins, ""), &[])), Code::NestedItems, "data");
    for (source, mount) in [(twins, "subPath: a/key"), ("configMap: {items: [{path: a/b}]}", "")] {
        assert_clean(&findings(&on_node(&mounting(source, mount), &[])));
    }
}

#[test]
fn a_file_over_a_disk_is_refused_if_another_container_can_write_beneath_it() {
    let (disk, file) = ("{name: data, mountPath: /d}", "{name: c, mountPath: /d/a/f, subPath: f}");
    let with_init = |mounts: &str| {
        let spec = format!(
            "volumes: [{{name: data, {CLAIM}}}, {{name: c, configMap: {{}}}}],
             initContainers: [{{name: init, volumeMounts: [{mounts}]}}],
             containers: [{{name: app, volumeMounts: [{disk}, {file}, {{name: c, mountPath: /d/c}}]}}]"
        );
        findings(&on_node(&spec, &[published("pvc-1")]))
    };
    for writer in [disk, "{name: data, subPath: a}", "{name: data, subPathExpr: $(A)}"] {
        assert_refused(&with_init(writer), Code::CoveredFile, "/d/a/f is mounted over");
    }
    let alike = format!("{disk}, {file}");
    for harmless in ["", "{name: data, readOnly: true}", "{name: data, subPath: b}", &alike] {
        assert_clean(&with_init(harmless));
    }
}
