//! Format 1 of a sandbox's record. `docs/dev/journal.md` says what each member means.
//!
//! **These types are frozen.** They use no other type of this crate, so that no rename can change
//! what is stored. Add only members that have a default and that an older release may ignore;
//! anything else needs a `v2.rs` and a migration.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    pub owner: Owner,
    pub running: bool,
    pub pod_object: Option<Pod>,
    pub tunnel: Option<Tunnel>,
    pub relay_socket: Option<PathBuf>,
    pub volumes: Vec<Volume>,
    pub vms: Vec<Vm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: Option<String>,
    pub cluster_uid: Option<String>,
    pub node: String,
    pub sandbox: String,
    pub pod: PodName,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub name: PodName,
    pub uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub static_uid: Option<String>,
    pub service_account: String,
    pub pull_secrets: Vec<String>,
    pub images: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tunnel {
    pub netns: Netns,
    pub interface: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Netns {
    pub path: PathBuf,
    pub inode: u64,
    pub cookie: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub lun: u8,
    pub target_path: String,
    pub disk_id: String,
    pub fs_type: String,
    pub encrypt_type: Option<String>,
    pub key_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vm {
    pub id: String,
    pub family: Option<String>,
    pub parts: Vec<Parts>,
    pub in_doubt: bool,
    pub never_answered: bool,
    pub delete_at: Option<Timestamp>,
    /// The first release does not write this member or those below, and ignores them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billing: Option<Billing>,
    /// The sandbox id that it had as a warm VM, which its tags keep until it is retagged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_sandbox: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Update>,
    /// A sweep found it, so each DELETE needs a fresh verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub swept: bool,
    /// How much quota it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vcpus: Option<u32>,
}

/// What has yet to be changed on a running VM.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Update {
    pub tags: Option<BTreeMap<String, String>>,
    pub erase_user_data: bool,
}

/// What a VM's time is counted under.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Billing {
    pub size: String,
    pub profile: String,
    pub spot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    pub nic: Option<String>,
    pub os_disk: Option<String>,
    pub public_ip: Option<String>,
}

/// Beside the record of a warm VM that is ready. It holds a private key, hence no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct Warm {
    pub vm: String,
    pub profile: String,
    pub settings: String,
    pub size: String,
    pub has_other_size: bool,
    pub other_image: Option<String>,
    pub own_initdata: Option<String>,
    pub is_for_logins: bool,
    pub replace_at: Timestamp,
    pub private_address: Ipv4Addr,
    pub public_address: Option<Ipv4Addr>,
    pub node_address: Ipv4Net,
    pub tunnel_port: u16,
    pub vni: u32,
    pub server_name: String,
    pub authority: String,
    pub certificate: String,
    /// Absent where the settings have it.
    pub key: Option<String>,
    pub tls13_only: bool,
    pub cipher_suites: Vec<String>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_releases_record_is_written_back_byte_for_byte() {
        let fixture = include_str!("../../tests/fixtures/journal-v1.json");
        let record: super::Record = serde_json::from_str(fixture).unwrap();
        assert_eq!(serde_json::to_string_pretty(&record).unwrap(), fixture.trim_end());
    }
}
