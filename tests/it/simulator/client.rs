//! A bare ARM client, for asking the simulator things that the daemon never would.

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::rig::{SSH_KEY, Sim, eventually};

pub const NIC: &str = "/properties/networkProfile/networkInterfaceConfigurations/0/properties";

pub struct Arm {
    sim: Sim,
    token: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        Ok(Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: serde_json::from_slice(&response.bytes().await?).unwrap_or_default(),
        })
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.body["error"]["code"].as_str().unwrap_or("none"))
    }

    /// The id of the NIC of the VM that it holds.
    pub fn nic(&self) -> &str {
        let nics = &self.body["properties"]["networkProfile"]["networkInterfaces"];
        nics[0]["id"].as_str().unwrap()
    }
}

impl Arm {
    /// Lifts the buckets too, since these tests poll without restraint.
    pub async fn new(sim: &Sim) -> Self {
        sim.scenario(json!({"buckets": 0})).await;
        let token = sim.post("/tokens", json!({})).await;
        Self { sim: sim.clone(), token: token["access_token"].as_str().unwrap().into() }
    }

    pub fn vm(&self, name: &str) -> String {
        self.sim.compute_id(&format!("virtualMachines/{name}"))
    }

    /// `target` is an id, perhaps with a query, or a URL that ARM gave.
    pub fn request(&self, method: Method, target: &str) -> RequestBuilder {
        let endpoint = self.sim.setting("AZURE_ARM_ENDPOINT");
        let url = match target.split_once('?') {
            _ if target.starts_with("https:") => target.into(),
            Some(_) => format!("{endpoint}{target}&api-version=2024-07-01"),
            None => format!("{endpoint}{target}?api-version=2024-07-01"),
        };
        self.sim.http.request(method, url).bearer_auth(&self.token)
    }

    pub async fn get(&self, target: &str) -> Answer {
        Answer::to(self.request(Method::GET, target)).await.unwrap()
    }

    pub async fn put(&self, id: &str, body: &Value) -> Answer {
        Answer::to(self.request(Method::PUT, id).json(body)).await.unwrap()
    }

    pub async fn delete(&self, id: &str) -> Answer {
        Answer::to(self.request(Method::DELETE, id)).await.unwrap()
    }

    /// Follows the operation to its end. Returns its error's code, or else its status.
    pub async fn outcome(&self, started: &Answer) -> String {
        assert!(matches!(started.status, 200..=202), "{started:?}");
        eventually("the operation ends", async || {
            let body = self.get(started.header("azure-asyncoperation")).await.body;
            let outcome = body["error"]["code"].as_str().or(body["status"].as_str());
            outcome.filter(|it| *it != "InProgress").map(str::to_owned)
        })
        .await
    }

    pub async fn create(&self, name: &str, body: &Value) -> Answer {
        let started = self.put(&self.vm(name), body).await;
        assert_eq!(self.outcome(&started).await, "Succeeded");
        started
    }

    pub async fn remove(&self, id: &str) {
        assert_eq!(self.outcome(&self.delete(id).await).await, "Succeeded");
    }

    /// A confidential VM whose parts all go with it, with a value put at each JSON pointer.
    pub fn body(&self, changes: &[(&str, Value)]) -> Value {
        let address = json!({"name": "primary", "properties": {
            "subnet": {"id": self.sim.setting("AZURE_SUBNET_ID")},
            "publicIPAddressConfiguration": {
                "name": "address",
                "sku": {"name": "Standard"},
                "properties": {"deleteOption": "Delete", "publicIPAllocationMethod": "Static"},
            },
        }});
        let mut body = json!({"location": self.sim.setting("AZURE_REGION"), "properties": {
            "hardwareProfile": {"vmSize": "Standard_DC2as_v5"},
            "securityProfile": {"securityType": "ConfidentialVM", "uefiSettings": {"vTpmEnabled": true}},
            "storageProfile": {
                "imageReference": {"communityGalleryImageId": self.sim.setting("AZURE_IMAGE_ID")},
                "osDisk": {
                    "createOption": "FromImage",
                    "deleteOption": "Delete",
                    "managedDisk": {"securityProfile": {"securityEncryptionType": "VMGuestStateOnly"}},
                },
            },
            "osProfile": {"computerName": "vm", "adminUsername": "peerpod", "linuxConfiguration": {
                "disablePasswordAuthentication": true,
                "ssh": {"publicKeys": [{"path": "/home/peerpod/.ssh/authorized_keys", "keyData": SSH_KEY}]},
            }},
            "networkProfile": {"networkApiVersion": "2020-11-01", "networkInterfaceConfigurations": [
                {"name": "nic", "properties": {"deleteOption": "Delete", "ipConfigurations": [address]}},
            ]},
        }});
        for (pointer, value) in changes {
            let (parent, member) = pointer.rsplit_once('/').unwrap();
            body.pointer_mut(parent).unwrap()[member] = value.clone();
        }
        body
    }
}
