//! Reads userData and `apf.json`, refusing what the pod VM image refuses.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use ipnet::Ipv4Net;
use serde::Deserialize;

const DIRECTORY: &str = "/run/peerpod/";
const ALLOWED: [&str; 6] =
    ["apf.json", "auth.json", "initdata", "scratch-space.marker", "aa.toml", "cdh.toml"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CloudConfig {
    write_files: Vec<WriteFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    path: String,
    #[serde(default)]
    content: String,
}

/// The files that the image would write, by path. Paths that it would not go to `skipped`.
pub fn files(user_data: &[u8], skipped: impl Fn(&str)) -> Result<BTreeMap<String, String>> {
    // The parser's message would quote the document, keys and all.
    let config: CloudConfig = serde_saphyr::from_slice(user_data).map_err(|_| {
        anyhow!("userData is not YAML with only `write_files`, `path` and `content`, each once")
    })?;
    let mut files = BTreeMap::new();
    for WriteFile { path, content } in config.write_files {
        match path.strip_prefix(DIRECTORY) {
            Some(name) if ALLOWED.contains(&name) => {
                if name == "initdata" {
                    check_initdata(&content).context("the initdata is invalid")?;
                }
                files.insert(path, content);
            }
            _ => skipped(&path),
        }
    }
    Ok(files)
}

fn check_initdata(encoded: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Initdata {
        algorithm: String,
        #[serde(default, rename = "data")]
        _data: BTreeMap<String, String>,
    }
    let mut text = String::new();
    let gzipped = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], ""))?;
    GzDecoder::new(gzipped.as_slice()).read_to_string(&mut text)?;
    let Initdata { algorithm, .. } = toml::from_str(&text).map_err(|_| anyhow!("bad TOML"))?;
    let known = ["sha256", "sha384", "sha512"].contains(&algorithm.as_str());
    ensure!(known, "unknown algorithm {algorithm:?}");
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ForwarderConfig {
    pub pod_network: PodNetwork,
    #[serde(default)]
    pub pod_namespace: String,
    #[serde(default)]
    pub pod_name: String,
    pub tls_server_key: Option<String>,
    pub tls_server_cert: Option<String>,
    pub tls_client_ca: Option<String>,
    pub tls_min_version: Option<String>,
    pub tls_cipher_suites: Option<Vec<String>>,
}

impl ForwarderConfig {
    pub fn from_files(files: &BTreeMap<String, String>) -> Result<Self> {
        let text = files.get(&format!("{DIRECTORY}apf.json"));
        serde_json::from_str(text.context("userData has no apf.json")?)
            .context("apf.json is invalid")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PodNetwork {
    pub podip: Ipv4Net,
    pub pod_hw_addr: String,
    pub interface: String,
    pub worker_node_ip: Ipv4Net,
    pub tunnel_type: String,
    pub routes: Option<Vec<Route>>,
    pub neighbors: Option<Vec<Neighbor>>,
    pub mtu: u32,
    #[serde(default)]
    pub vxlan_port: u16,
    #[serde(default)]
    pub vxlan_id: u32,
    #[serde(default)]
    pub dedicated: bool,
}

/// `protocol` and `scope` may be left out, but not be null, empty or a number.
#[derive(Deserialize)]
pub struct Route {
    pub dst: String,
    #[serde(default)]
    pub gw: String,
    pub dev: Option<String>,
    #[serde(default, rename = "protocol")]
    _protocol: Protocol,
    #[serde(default, rename = "scope")]
    _scope: Scope,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Kernel,
    #[default]
    Boot,
    Static,
    Dhcp,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    #[default]
    Universe,
    Site,
    Link,
    Host,
    Nowhere,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Neighbor {
    pub ip: Ipv4Addr,
    pub hw_addr: String,
    pub dev: String,
    #[serde(rename = "state")]
    _state: NeighborState,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum NeighborState {
    Permanent,
    Reachable,
    Stale,
    Delay,
    Probe,
    Failed,
    Incomplete,
    Noarp,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_key_that_the_image_does_not_know_rejects_the_document() {
        let file = "write_files:\n- path: /run/peerpod/apf.json\n  content: x\n";
        assert_eq!(files(file.as_bytes(), |_| ()).unwrap().len(), 1);
        for extra in ["  permissions: '0600'\n", "  content: y\n", "runcmd: []\n"] {
            let document = format!("{file}{extra}");
            assert!(files(document.as_bytes(), |_| ()).is_err(), "{extra}");
        }
    }

    #[test]
    fn other_paths_are_skipped_and_bad_initdata_is_fatal() {
        let other = b"write_files:\n- path: /etc/passwd\n";
        assert!(files(other, |_| ()).unwrap().is_empty());
        let not_gzipped = b"write_files:\n- path: /run/peerpod/initdata\n  content: YWJj\n";
        assert!(files(not_gzipped, |_| ()).is_err());
    }

    #[test]
    fn a_route_takes_only_the_words_that_the_forwarder_does() {
        let parse = |scope: Value| Route::deserialize(json!({"dst": "0.0.0.0/0", "scope": scope}));
        assert!(parse(json!("link")).is_ok());
        for scope in [json!("global"), json!(""), json!(null), json!(253)] {
            assert!(parse(scope.clone()).is_err(), "{scope}");
        }
    }
}
