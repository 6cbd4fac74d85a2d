//! Every shape of request for a VM or a disk, against Microsoft's schema.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Map, Value, json};

use super::{id, options, reference};
use crate::azure::disk::resize_request;
use crate::azure::import::body::Bodies;
use crate::azure::vm::request_body;
use crate::azure::{Disk, Image, Options, Owner, Placement, Plan, Request, Size, Spot, VmSpec};
use crate::azure::{DiskSpec, api};
use crate::pod::PodName;

/// The version of Compute's schema that every request but one is checked against.
const SCHEMA: &str = "2024-03-01";

/// The body as it goes on the wire.
fn body(options: &Options, image: &Image, zone: Option<&str>, disks: &[Disk]) -> Value {
    let pod = PodName { namespace: "shop".to_owned(), name: "cart".to_owned() };
    let spec = VmSpec {
        id: &id("Microsoft.Compute/virtualMachines/podvm-cart-1"),
        owner: &Owner {
            cluster: None,
            cluster_uid: None,
            node: "node-1".to_owned(),
            sandbox: "s".parse().unwrap(),
            holder: crate::azure::Holder::Pod(pod),
        },
        profile: "default",
        tags: &[("Peerpod-Profile".to_owned(), "forged".to_owned())].into(),
        placement: &Placement {
            size: Size { name: options.default_size.clone(), ..Size::default() },
            zone: zone.map(str::to_owned),
            is_spot: options.spot == Spot::Only,
        },
        image,
        disks,
        user_data: &"aGk=".into(),
    };
    let request = Request::put("", "", "", request_body(options, &spec).unwrap());
    serde_json::from_slice(&request.body.unwrap()).unwrap()
}

fn problems(version: &str, bodies: Map<String, Value>) -> String {
    problems_of("virtualMachines", version, bodies)
}

fn problems_of(kind: &str, version: &str, bodies: Map<String, Value>) -> String {
    let mut python = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/validate_requests.py"))
        .arg(reference("schemas"))
        .args([version, kind])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    python.stdin.take().unwrap().write_all(Value::from(bodies).to_string().as_bytes()).unwrap();
    let output = python.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stdout.is_empty(), "the validator broke");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_operators_tags_cannot_override_ours() {
    let tags = &body(&options(), &options().image, None, &[])["tags"];
    assert_eq!((&tags["peerpod-node"], &tags["PEERPOD-NODE"]), (&json!("node-1"), &Value::Null));
    assert_eq!(
        (&tags["peerpod-profile"], &tags["Peerpod-Profile"]),
        (&json!("default"), &Value::Null)
    );
}

#[test]
#[ignore = "needs Microsoft's schemas in $AZURE_REFERENCE/schemas, and Python's jsonschema"]
fn every_shape_of_request_is_valid() {
    let everything = Options {
        security_group: Some(id("Microsoft.Network/networkSecurityGroups/n")),
        backend_pools: vec![id("Microsoft.Network/loadBalancers/l/backendAddressPools/p")],
        public_ip: true,
        spot: Spot::Only,
        secure_boot: true,
        provision_vm_agent: false,
        os_disk_type: "StandardSSD_LRS".to_owned(),
        os_disk_gb: Some(64),
        vm_identity: Some(id("Microsoft.ManagedIdentity/userAssignedIdentities/i")),
        ..options()
    };
    let disks = [0, 1].map(|lun| Disk { lun, id: id(&format!("Microsoft.Compute/disks/d{lun}")) });
    let private = id("Microsoft.Compute/galleries/g/images/i").to_string();
    let mut bodies = Map::new();
    for image in [options().image.to_string(), "/SharedGalleries/g/Images/i".to_owned(), private] {
        let image = &image.parse().unwrap();
        let ordinary = Options { confidential: false, ..options() };
        bodies.insert(format!("default {image}"), body(&options(), image, None, &[]));
        bodies.insert(format!("ordinary {image}"), body(&ordinary, image, None, &[]));
        bodies.insert(format!("everything {image}"), body(&everything, image, Some("2"), &disks));
    }
    let enterprise = Options {
        disk_encryption_set: Some(id("Microsoft.Compute/diskEncryptionSets/k")),
        capacity_reservation: Some(id("Microsoft.Compute/capacityReservationGroups/r")),
        application_groups: vec![id("Microsoft.Network/applicationSecurityGroups/a")],
        plan: Some(Plan { publisher: "a".into(), product: "b".into(), name: "c".into() }),
        spot: Spot::Prefer,
        ..everything
    };
    let trusted = Options { confidential: false, trusted_launch: true, ..enterprise.clone() };
    for (name, options) in [("enterprise", enterprise), ("trusted", trusted)] {
        bodies.insert(name.to_owned(), body(&options, &options.image, None, &[]));
    }
    assert_eq!(problems(SCHEMA, bodies), "");

    let mut wrong = body(&options(), &options().image, None, &[]);
    wrong["properties"]["storageProfile"]["osDisk"]["deleteOptoin"] = json!("Delete");
    assert!(
        problems(SCHEMA, Map::from_iter([("misspelt".to_owned(), wrong)]))
            .contains("storageProfile")
    );
}

#[test]
#[ignore = "needs Compute's schema of 2025-04-01 in $AZURE_REFERENCE/schemas too"]
fn network_tags_are_valid_only_in_the_newer_version() {
    let options = Options { tag_network: true, public_ip: true, ..options() };
    let bodies = Map::from_iter([("tagged".to_owned(), body(&options, &options.image, None, &[]))]);
    assert_eq!(problems(api::COMPUTE_WITH_NIC_TAGS, bodies.clone()), "");
    assert!(problems(SCHEMA, bodies).contains("networkProfile"));
}

#[test]
#[ignore = "needs Microsoft's schemas in $AZURE_REFERENCE/schemas, and Python's jsonschema"]
fn every_request_for_a_disk_is_valid() {
    let body = |request: Request| serde_json::from_slice::<Value>(&request.body.unwrap()).unwrap();
    let plain = DiskSpec {
        id: id("Microsoft.Compute/disks/d"),
        region: "eastus2".to_owned(),
        gib: 8,
        sku: None,
        zone: None,
        encryption_set: None,
        tags: options().tags,
    };
    let everything = DiskSpec {
        zone: Some("2".to_owned()),
        encryption_set: Some(id("Microsoft.Compute/diskEncryptionSets/k")),
        ..plain.clone()
    };
    // The schema describes a PUT. A PATCH has the same members, and needs none of them.
    let mut grown = body(plain.put(plain.skus().0, None));
    let patch = body(resize_request(&plain.id, 9));
    grown["properties"]
        .as_object_mut()
        .unwrap()
        .extend(patch["properties"].as_object().unwrap().clone());
    let mut bodies = Map::from_iter([
        ("plain".to_owned(), body(plain.put(plain.skus().0, None))),
        ("grown".to_owned(), grown),
        (
            "everything".to_owned(),
            body(everything.put(everything.skus().0, Some("EncryptionAtRestWithCustomerKey"))),
        ),
    ]);
    assert_eq!(problems_of("disks", api::DISKS, bodies.clone()), "");

    bodies["plain"]["properties"]["diskSizeGb"] = json!(8);
    bodies["grown"]["zone"] = json!("1");
    assert_eq!(problems_of("disks", api::DISKS, bodies).lines().count(), 2);
}

#[test]
#[ignore = "needs Microsoft's schemas in $AZURE_REFERENCE/schemas, and Python's jsonschema"]
fn the_disk_and_the_managed_image_of_an_import_are_valid() {
    let bodies = Bodies { region: "eastus2", tags: &options().tags };
    let one = |body| Map::from_iter([("import".to_owned(), body)]);
    assert_eq!(problems_of("disks", api::DISKS, one(bodies.disk(20 << 20))), "");
    let image = bodies.managed_image(&id("Microsoft.Compute/disks/d"));
    assert_eq!(problems_of("images", SCHEMA, one(image)), "");
}
