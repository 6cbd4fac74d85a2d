//! Tests that span the module.

mod fit;
mod recordings;
mod schema;

use std::path::PathBuf;

use super::{Account, Login, Options, ResourceId};

fn id(path: &str) -> ResourceId {
    format!("/subscriptions/s/resourceGroups/g/providers/{path}").parse().unwrap()
}

fn options() -> Options {
    Options {
        account: Account {
            arm_endpoint: "https://arm.invalid".parse().unwrap(),
            authority: "https://login.invalid".parse().unwrap(),
            audience: String::new(),
            login: Login::AzureCli { tenant_id: None },
        },
        resource_group: "/subscriptions/s/resourceGroups/g".parse().unwrap(),
        disk_group: None,
        region: "eastus2".to_owned(),
        subnet: id("Microsoft.Network/virtualNetworks/v/subnets/pods"),
        require_outbound: true,
        security_group: None,
        backend_pools: Vec::new(),
        public_ip: false,
        image: "/CommunityGalleries/g/Images/i/Versions/1.0.0".parse().unwrap(),
        allowed_images: Vec::new(),
        default_size: "Standard_DC2as_v5".to_owned(),
        sizes: Vec::new(),
        zones: Vec::new(),
        spot: Default::default(),
        capacity_reservation: None,
        trusted_launch: false,
        disk_encryption_set: None,
        application_groups: Vec::new(),
        tag_network: false,
        plan: None,
        allow_tee_change: false,
        confidential: true,
        secure_boot: false,
        provision_vm_agent: true,
        os_disk_type: "Premium_LRS".to_owned(),
        os_disk_gb: None,
        vm_identity: None,
        ssh_user: "peerpod".to_owned(),
        ssh_key: None,
        tags: [("PEERPOD-NODE".to_owned(), "forged".to_owned())].into(),
    }
}

/// A folder of Microsoft's material, which is not part of this repository.
fn reference(folder: &str) -> PathBuf {
    let root = std::env::var_os("AZURE_REFERENCE").expect("AZURE_REFERENCE names the folder");
    PathBuf::from(root).join(folder)
}
