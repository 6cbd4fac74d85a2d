//! What the simulated Azure holds.

use anyhow::Result;
use serde::Deserialize;

use crate::sim::CONTROL;

#[derive(Deserialize)]
pub struct Inventory {
    vms: Vec<Vm>,
    nics: Vec<String>,
    disks: Vec<String>,
    public_ips: Vec<String>,
}

#[derive(Deserialize)]
struct Vm {
    name: String,
    size: String,
    private_ip: Option<String>,
    public_ip: Option<String>,
}

impl Inventory {
    /// A plain HTTP GET that heeds none of the user's proxies, and needs none of the system's roots.
    pub async fn fetch() -> Result<Self> {
        let response = fetch(&format!("http://{CONTROL}/inventory")).await?;
        Ok(response.json().await?)
    }

    /// One for each resource.
    pub fn lines(self) -> Vec<String> {
        let vms = self.vms.into_iter().map(|vm| {
            let facts = [Some(vm.size), vm.private_ip, vm.public_ip];
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            format!("{} ({})", vm.name, facts.join(", "))
        });
        let kinds = [
            ("VM", vms.collect()),
            ("NIC", self.nics),
            ("disk", self.disks),
            ("IP", self.public_ips),
        ];
        let lines = kinds
            .iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind:<5}{name}")));
        lines.collect()
    }
}

/// A plain HTTP GET that heeds none of the user's proxies, and needs none of the system's roots.
pub async fn fetch(url: &str) -> Result<reqwest::Response> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    Ok(client.build()?.get(url).send().await?.error_for_status()?)
}
