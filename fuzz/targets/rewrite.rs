//! Whatever CreateContainer arrives, prost must read the same request afterwards, but for our
//! annotations, and no volume annotation of the author's may get through.

#![no_main]

#[allow(dead_code)]
#[path = "../../src/relay/rewrite/mod.rs"]
mod rewrite;
#[path = "../../src/relay/wire.rs"]
mod wire;

mod proto {
    pub mod agent {
        include!(concat!(env!("OUT_DIR"), "/peerpod.agent.rs"));
    }
}

use std::collections::BTreeMap;

use prost::Message;

const CLOUD_VOLUMES: &str = "io.confidentialcontainers.org.cloud_volumes";
const TARGET_PATHS: &str = "io.confidentialcontainers.org.peerpodvolumes.target_path";
const CDI: &str = "cdi.k8s.io/peer-pods";
const GPUS: &str = "io.katacontainers.config.hypervisor.default_gpus";

#[derive(Message, PartialEq)]
struct Envelope {
    #[prost(bytes, tag = "2")]
    method: Vec<u8>,
    #[prost(bytes, tag = "3")]
    payload: Vec<u8>,
    #[prost(int64, tag = "4")]
    timeout: i64,
}

#[derive(Message, PartialEq)]
struct Request {
    #[prost(bytes, tag = "1")]
    container: Vec<u8>,
    #[prost(bytes, repeated, tag = "5")]
    storages: Vec<Vec<u8>>,
    #[prost(message, tag = "6")]
    spec: Option<Spec>,
}

#[derive(Message, PartialEq)]
struct Spec {
    #[prost(message, repeated, tag = "5")]
    mounts: Vec<Mount>,
    #[prost(message, tag = "6")]
    hooks: Option<Hooks>,
    #[prost(btree_map = "string, string", tag = "7")]
    annotations: BTreeMap<String, String>,
    #[prost(bytes, repeated, tag = "8")]
    linux: Vec<Vec<u8>>,
}

#[derive(Message, PartialEq)]
struct Hooks {
    #[prost(bytes, repeated, tag = "1")]
    prestart: Vec<Vec<u8>>,
}

#[derive(Message, PartialEq)]
struct Mount {
    #[prost(string, tag = "1")]
    destination: String,
    #[prost(string, tag = "2")]
    source: String,
}

// Mutation seldom gets three nested lengths and a 50-byte key right. So the input is also tried as
// a request, as a spec and as a mount, beside what its first byte chooses.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, data)) = data.split_first() else {
        return;
    };
    let keys = [CLOUD_VOLUMES, TARGET_PATHS, CDI, GPUS].into_iter().enumerate();
    let chosen = keys.filter(|(bit, _)| choice >> bit & 1 == 1);
    let annotations = chosen.map(|(_, key)| (key.into(), (choice >> 6).to_string())).collect();
    let mut spec = Spec { annotations, ..Spec::default() };
    if choice & 0x10 != 0 {
        spec.mounts.push(Mount { destination: "/data".into(), source: "/v".into() });
    }
    let spec = spec.encode_to_vec();

    check(data);
    check(&field(3, &[&field(6, &spec), data].concat()));
    check(&field(3, &field(6, &[&spec, data].concat())));
    let mount = field(5, &[data, &field(2, b"/v")].concat());
    check(&field(3, &field(6, &[mount, spec].concat())));
});

fn field(number: u32, value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::bytes::encode(number, &value.to_vec(), &mut out);
    out
}

fn check(input: &[u8]) {
    let Ok(output) = rewrite::create_container(input) else {
        return;
    };
    let output = output.as_deref().unwrap_or(input);
    assert_eq!(rewrite::create_container(output), Ok(None), "it is not idempotent");

    let Some((before, _)) = parse(input) else {
        return;
    };
    let (after, [cloud_volumes, paths, _]) = parse(output).expect("the rewrite broke the request");
    assert_eq!(after, before);
    // The agent refuses a request with no spec, hook or not.
    if after.1.spec.is_some() {
        check_hook(output);
    }
    assert_eq!((cloud_volumes, paths), (None, None));
}

/// A warm VM's hook comes after the request's own, and nothing else changes.
fn check_hook(envelope: &[u8]) {
    let mut expected = parse(envelope).unwrap();
    let spec = expected.0.1.spec.as_mut().unwrap();
    spec.hooks.get_or_insert_default().prestart.push(field(1, b"/bin/sh"));
    let hook = proto::agent::Hook { path: "/bin/sh".into(), ..Default::default() };
    let hooked = rewrite::add_prestart_hook(envelope, hook).unwrap();
    assert_eq!(parse(&hooked), Some(expected));
}

type Ours = [Option<String>; 3];

/// The request without our annotations, and those.
fn parse(envelope: &[u8]) -> Option<((Envelope, Request), Ours)> {
    let mut envelope = Envelope::decode(envelope).ok()?;
    let mut request = Request::decode(&std::mem::take(&mut envelope.payload)[..]).ok()?;
    let ours = [CLOUD_VOLUMES, TARGET_PATHS, CDI]
        .map(|key| request.spec.as_mut()?.annotations.remove(key));
    Some(((envelope, request), ours))
}
