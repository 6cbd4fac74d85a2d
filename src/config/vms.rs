//! Where pod VMs go, and what they are like.

use std::os::unix::fs::PermissionsExt;

use super::account::{Runner, account, identifier};
use super::ids::{SUBNET, VIRTUAL_NETWORK, resource_id};
use super::reader::{Reader, Source, read_file};
use super::ssh;
use super::table::*;
use super::text;
use super::vm_extras::{capacity_reservation, encryption_set, plan, spot, trusted_launch};
use crate::azure::{self, Image, ResourceId};

const SECURITY_GROUP: &str = "Microsoft.Network/networkSecurityGroups";
const BACKEND_POOL: &str = "Microsoft.Network/loadBalancers/backendAddressPools";
const APPLICATION_GROUP: &str = "Microsoft.Network/applicationSecurityGroups";
const IDENTITY: &str = "Microsoft.ManagedIdentity/userAssignedIdentities";

const DISK_TYPES: [&str; 5] =
    ["Premium_LRS", "Premium_ZRS", "StandardSSD_LRS", "StandardSSD_ZRS", "Standard_LRS"];

pub fn azure(r: &mut Reader, runner: Runner) -> Option<azure::Options> {
    let account = account(r, runner);
    let resource_group = resource_group(r);
    let region = r.required(&REGION, text::region);
    let subnet = subnet(r);
    let image = r.required(&IMAGE_ID, |text| {
        text.parse::<Image>().or(Err(
            "an image's id: /CommunityGalleries/…/Images/…, /SharedGalleries/…/Images/… or \
             /subscriptions/…/providers/Microsoft.Compute/galleries/…/images/…",
        ))
    });
    // Each `?` comes last, so that every other setting is read, and reported, first.
    let (confidential, secure_boot) = (!r.switch(&DISABLE_CVM), r.switch(&SECURE_BOOT));
    let spot = r.value(&SPOT, spot);
    Some(azure::Options {
        require_outbound: r.value(&OUTBOUND_CHECK, |text| {
            text::choice(text, &[("require", true), ("warn", false)])
        }),
        security_group: r.optional(&NSG_ID, |text| resource_id(text, SECURITY_GROUP)),
        backend_pools: r.list(&BACKEND_POOL_IDS, |text| resource_id(text, BACKEND_POOL)),
        public_ip: r.switch(&USE_PUBLIC_IP),
        allowed_images: allowed_images(r),
        default_size: r.value(&INSTANCE_SIZE, size),
        sizes: r.list(&INSTANCE_SIZES, size),
        zones: zones(r),
        spot,
        capacity_reservation: capacity_reservation(r, spot),
        trusted_launch: trusted_launch(r, confidential),
        disk_encryption_set: encryption_set(r, confidential && !secure_boot),
        application_groups: r
            .list(&APPLICATION_GROUP_IDS, |text| resource_id(text, APPLICATION_GROUP)),
        tag_network: r.switch(&TAG_NETWORK),
        plan: r.optional(&IMAGE_PLAN, plan),
        allow_tee_change: r.switch(&ALLOW_TEE_CHANGE),
        confidential,
        secure_boot,
        provision_vm_agent: r.switch(&PROVISION_VM_AGENT),
        os_disk_type: r.value(&OS_DISK_TYPE, |text| {
            text::choice(text, &DISK_TYPES.map(|name| (name, name))).map(String::from)
        }),
        os_disk_gb: (r.optional(&ROOT_VOLUME_SIZE, |text| text::integer(text, 0..=4095)))
            .filter(|&gb| gb > 0),
        vm_identity: r.optional(&VM_IDENTITY_ID, |text| resource_id(text, IDENTITY)),
        ssh_user: r.value(&SSH_USERNAME, ssh::user_name),
        ssh_key: ssh_key(r),
        tags: r.value(&TAGS, text::tags),
        disk_group: disk_group(r, resource_group.as_ref()),
        account: account?,
        resource_group: resource_group?,
        region: region?,
        subnet: subnet?,
        image: image?,
    })
}

pub fn resource_group(r: &mut Reader) -> Option<ResourceId> {
    let subscription = r.required(&SUBSCRIPTION_ID, identifier);
    let group = r.required(&RESOURCE_GROUP, group_name);
    let id = format!("/subscriptions/{}/resourceGroups/{}", subscription?, group?);
    id.parse().ok()
}

/// In the subscription of the pod VMs' group.
pub fn disk_group(r: &mut Reader, vm_group: Option<&ResourceId>) -> Option<ResourceId> {
    let name = r.optional(&DISK_RESOURCE_GROUP, group_name)?;
    vm_group?.sibling("resourceGroups", &name)
}

pub fn group_name(text: &str) -> Result<String, &'static str> {
    text::name(text, "-_.()", 90).ok_or("a resource group's name, and not its id")
}

pub fn cluster_name(r: &mut Reader) -> Option<String> {
    r.optional(&CLUSTER_NAME, |text| {
        let fits = text.chars().count() <= 256 && !text.contains(char::is_control);
        let name = fits.then(|| text.to_owned());
        name.ok_or("a tag's value: one line of at most 256 characters")
    })
}

/// The subnet that a flag or a variable names.
pub fn named_subnet(r: &mut Reader) -> Option<ResourceId> {
    r.optional(&SUBNET_ID, |text| resource_id(text, SUBNET))
}

fn subnet(r: &mut Reader) -> Option<ResourceId> {
    if r.source(&SUBNET_ID).is_some() {
        return named_subnet(r);
    }
    let Some((network, name)) = network_in_file(r).zip(r.file.get("subnetName")) else {
        match r.source(&CLOUD_CONFIG) {
            None => r.missing(&SUBNET_ID, ""),
            Some(_) if r.file_unreadable => {}
            Some(_) => r.missing(
                &SUBNET_ID,
                ", and azure.json lacks one of subscriptionId, resourceGroup, vnetName and subnetName",
            ),
        }
        return None;
    };
    let id = format!("{network}/subnets/{name}");
    r.parse(&SUBNET_ID, &id, Source::File("subnetName"), |id| resource_id(id, SUBNET))
}

/// The id, not yet checked, of the virtual network that `azure.json` describes.
pub fn network_in_file(r: &Reader) -> Option<String> {
    // The file's own subscription and group: those of the pod VMs may have been set to others.
    let either = |key, fallback| r.file.get(key).or(r.file.get(fallback));
    let subscription = either("networkResourceSubscriptionID", "subscriptionId")?;
    let group = either("vnetResourceGroup", "resourceGroup")?;
    let name = r.file.get("vnetName")?;
    Some(format!(
        "/subscriptions/{subscription}/resourceGroups/{group}/providers/{VIRTUAL_NETWORK}/{name}"
    ))
}

fn allowed_images(r: &mut Reader) -> Vec<String> {
    const ROOTS: [&str; 3] = ["/communitygalleries/", "/sharedgalleries/", "/subscriptions/"];
    r.list(&ALLOWED_IMAGES, |text| {
        let prefix = format!("{}/", text.trim_end_matches('/').to_lowercase());
        let rooted = ROOTS.iter().any(|root| prefix.starts_with(root));
        (text == "*" || rooted && !prefix.contains(['*', ' '])).then(|| text.to_owned()).ok_or(
            "the beginnings of image ids, such as /CommunityGalleries/NAME, or * alone for any",
        )
    })
}

fn size(text: &str) -> Result<String, &'static str> {
    let name = text::name(text, "_-", 64).filter(|name| name.contains('_'));
    name.ok_or("a VM size such as Standard_DC2as_v5")
}

pub fn zone(text: &str) -> Result<String, &'static str> {
    text::integer(text, 1..=9_u8).map(|zone| zone.to_string()).or(Err("a zone's number, such as 1"))
}

fn zones(r: &mut Reader) -> Vec<String> {
    match r.source(&ZONE) {
        Some(_) => r.list(&ZONE, zone),
        None => r.list(&ZONES, zone),
    }
}

fn ssh_key(r: &mut Reader) -> Option<String> {
    let verify = r.switch(&CLOUD_CONFIG_VERIFY);
    let path = r.text(&SSH_KEY_PATH)?;
    let path = text::expand(&path, |name| r.variable(name));
    r.optional(&SSH_KEY_PATH, |_| {
        let path = path?;
        let key = ssh::public_key(&read_file(&path)?)?;
        let mode = std::fs::metadata(&path).map(|file| file.permissions().mode() & 0o777);
        if verify && !matches!(mode, Ok(0o600)) {
            return Err("a file with mode 0600, since CLOUD_CONFIG_VERIFY is set".to_owned());
        }
        Ok(key)
    })
}
