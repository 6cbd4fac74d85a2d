//! The messages that Kata's shims send, written separately from the daemon's proto files so that a
//! wrong field number in those shows.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

#[derive(Clone, Message)]
pub struct CreateVm {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub annotations: BTreeMap<String, String>,
    #[prost(string, tag = "3")]
    pub netns: String,
}

/// Any message whose first field is a string: an id, a path, a version or some output.
#[derive(Clone, Message)]
pub struct Text {
    #[prost(string, tag = "1")]
    pub text: String,
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self { text: text.into() }
    }
}

/// Any message whose first field is a number: a health or exit status.
#[derive(Clone, Message)]
pub struct Number {
    #[prost(int32, tag = "1")]
    pub number: i32,
}

#[derive(Clone, Message)]
pub struct GetInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(bool, tag = "3")]
    pub wait: bool,
}

#[derive(Message)]
pub struct CreateContainer {
    #[prost(message, repeated, tag = "5")]
    pub storages: Vec<Storage>,
    #[prost(message, required, tag = "6")]
    pub spec: Spec,
}

#[derive(Message)]
pub struct Storage {
    #[prost(string, tag = "1")]
    pub driver: String,
    #[prost(string, repeated, tag = "2")]
    pub driver_options: Vec<String>,
    #[prost(string, tag = "6")]
    pub mount_point: String,
}

#[derive(Message)]
pub struct Spec {
    #[prost(message, repeated, tag = "5")]
    pub mounts: Vec<Mount>,
    #[prost(btree_map = "string, string", tag = "7")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    pub source: String,
}

/// What every ttrpc request is wrapped in. `method` is `package.Service/Method`, and a `timeout` of
/// zero is none.
pub fn envelope(method: &str, payload: Vec<u8>, timeout: Duration) -> ttrpc::Request {
    let (service, method) = method.split_once('/').unwrap();
    ttrpc::Request {
        service: service.into(),
        method: method.into(),
        payload,
        timeout_nano: timeout.as_nanos() as i64,
        ..Default::default()
    }
}
