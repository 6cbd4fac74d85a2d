//! The settings of the guest, the tunnel, the cluster and the sandboxes.

use std::path::PathBuf;
use std::time::Duration;

use ipnet::Ipv4Net;

use super::account::Runner;
use super::process::{path, socket_path};
use super::reader::{Reader, read_file};
use super::table::*;
use super::text::{self, Parsed};
use crate::guest::{CipherSuite, Initdata, Tls, TlsError, TlsSettings, TlsVersion};
use crate::journal::MAX_DIR_LEN;
use crate::{cluster, guest, sandbox, tunnel, vms, volumes};

pub fn guest(r: &mut Reader) -> guest::Options {
    let options = guest::Options {
        tls: tls(r),
        initdata: r.optional(&INITDATA, |text| {
            let initdata = text.parse::<Initdata>();
            initdata.map_err(|why| format!("initdata, but {why}"))
        }),
        scratch_space: r.switch(&SCRATCH_SPACE),
        external_network: r.switch(&EXTERNAL_NETWORK),
    };
    if options.initdata.is_some()
        && let Err(error) = options.check_room()
    {
        r.reject(&INITDATA, format!("initdata that leaves room for a pod, but {error}"));
    }
    options
}

fn tls(r: &mut Reader) -> Tls {
    let expected = |error: TlsError| error.expected;
    let settings = TlsSettings {
        disabled: r.switch(&DISABLE_TLS),
        skip_verify: r.switch(&TLS_SKIP_VERIFY),
        ca_certificates: r.optional(&CA_CERT_FILE, pem_file),
        client_certificate: r.optional(&CERT_FILE, pem_file),
        client_key: r.optional(&CERT_KEY, pem_file).map(Into::into),
        min_version: r.optional(&TLS_MIN_VERSION, |text| {
            let versions = [TlsVersion::V1_2, TlsVersion::V1_3];
            text::choice(text, &versions.map(|version| (version.name(), version)))
        }),
        cipher_suites: r.list(&TLS_CIPHER_SUITES, |text| {
            let suite = text.to_ascii_uppercase().parse::<CipherSuite>();
            suite.map_err(expected)
        }),
    };
    Tls::new(settings).unwrap_or_else(|errors| {
        for error in errors {
            match TLS.settings.iter().find(|s| s.name() == error.setting) {
                Some(setting) => r.reject(setting, error.expected),
                None => r.problem(error.to_string()),
            }
        }
        Tls::default()
    })
}

/// PEM that was pasted from YAML or a web page is often indented or padded, which parsers refuse.
fn pem_file(path: &str) -> Parsed<String> {
    let text = read_file(path)?;
    let lines = text.lines().map(text::clean).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

pub fn tunnel(r: &mut Reader) -> tunnel::Options {
    r.value(&TUNNEL_TYPE, |text| text::choice(text, &[("vxlan", ())]));
    tunnel::Options {
        port: r.value(&VXLAN_PORT, port),
        min_vni: r.value(&VXLAN_MIN_ID, |text| text::integer(text, 1..=tunnel::MAX_VNI)),
        host_interface: r.optional(&HOST_INTERFACE, |text| {
            text::name(text, "-_.@", 15).ok_or("an interface's name, such as eth0")
        }),
        pod_subnets: r.list(&POD_SUBNET_CIDRS, |text| {
            let range = text.parse::<Ipv4Net>().map(|range| range.trunc());
            range.or(Err("IPv4 ranges such as 10.244.0.0/16"))
        }),
    }
}

pub fn port(text: &str) -> Parsed<u16> {
    text::integer(text, 1..=u16::MAX)
}

pub fn some_time(text: &str) -> Parsed<Duration> {
    match text::duration(text)? {
        Duration::ZERO => Err("a duration above zero".to_owned()),
        duration => Ok(duration),
    }
}

/// The shim is given the path of a socket in it.
fn pods_dir(text: &str) -> Parsed<PathBuf> {
    let dir: PathBuf = path(text)?.components().collect();
    if dir.as_os_str().len() > MAX_DIR_LEN || text.contains(':') {
        return Err(format!(
            "a path of at most {MAX_DIR_LEN} bytes with no colon, so that a shim can dial the sockets in it"
        ));
    }
    Ok(dir)
}

pub fn sandbox(r: &mut Reader) -> sandbox::Options {
    sandbox::Options {
        pods_dir: r.value(&PODS_DIR, pods_dir),
        volumes: volumes::Directories {
            direct_volumes: r.value(&DIRECT_VOLUMES_DIR, path),
            kubelet: r.optional(&KUBELET_DIR, path),
        },
        relay_socket: r.optional(&RELAY_SOCKET, socket_path),
    }
}

pub fn vms(r: &mut Reader, cluster: &cluster::Options) -> vms::Options {
    vms::Options {
        node_name: cluster.node_name.clone(),
        cluster_name: super::vms::cluster_name(r),
        keep_failed_vms: r.value(&KEEP_FAILED_VMS, text::duration),
        sweep_interval: r.value(&SWEEP_INTERVAL, some_time),
        sweep_grace: r.value(&SWEEP_GRACE, text::duration),
        pod_limit: cluster.limit,
    }
}

pub fn cluster(r: &mut Reader, runner: Runner) -> cluster::Options {
    r.value(&CLOUD_PROVIDER, |text| text::choice(text, &[("azure", ())]));
    let limit = r.value(&LIMIT_PER_NODE, |text| {
        let limit = text.parse::<i32>();
        limit.or(Err("a whole number, which may be negative"))
    });
    cluster::Options {
        node_name: node_name(r, runner),
        pod_uid: r.optional(&POD_UID, kubernetes_name),
        namespace: r.optional(&POD_NAMESPACE, kubernetes_name),
        legacy_relay_label: r.optional(&LEGACY_RELAY_LABEL, kubernetes_name),
        limit: limit.try_into().ok(),
    }
}

fn node_name(r: &mut Reader, runner: Runner) -> String {
    if r.source(&NODE_NAME).is_some() {
        return r.value(&NODE_NAME, kubernetes_name);
    }
    let must_be_named = runner == Runner::Daemon && cluster::is_configured();
    let host_name = nix::unistd::gethostname().ok();
    match host_name.and_then(|name| name.into_string().ok()) {
        Some(name) if !name.is_empty() && !must_be_named => name,
        _ => {
            r.missing(&NODE_NAME, "");
            String::new()
        }
    }
}

fn kubernetes_name(text: &str) -> Result<String, &'static str> {
    text::name(text, "-_.", 253).ok_or("a Kubernetes name: letters, digits, hyphens and dots")
}
