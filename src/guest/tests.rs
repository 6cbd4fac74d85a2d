//! userData, read back as the VM would read it.

use std::collections::BTreeMap;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

use super::certificates::Identity;
use super::*;
use crate::pod::{Mac, Neighbour, Route, ServerTrust};

const TOML: &str = "algorithm = \"sha384\"\r\nversion = \"0.1.0\"  # kept\n[data]\n'aa.toml' = 'é'";

fn try_provision(
    options: &Options,
    initdata: &str,
    auth_json: Option<&str>,
) -> Result<Provision, Error> {
    let gateway = "10.244.7.1".parse().unwrap();
    let route = |net: &str, gateway| Route { destination: net.parse().unwrap(), gateway };
    let network = PodNetwork {
        interface: "eth0".into(),
        address: "10.244.7.23/24".parse().unwrap(),
        mac: Mac([0x5a, 0x1c, 0x0e, 0x77, 0xb2, 0x09]),
        mtu: 1450,
        routes: vec![route("0.0.0.0/0", Some(gateway)), route("10.244.7.0/24", None)],
        neighbours: vec![Neighbour { address: gateway, mac: Mac([0xee; 6]) }],
        ipv6: None,
        other_node_address: None,
        node_address: "10.224.0.6/16".parse().unwrap(),
        tunnel_port: 4789,
    };
    let auth_json = auth_json.map(Secret::from);
    let initdata = (!initdata.is_empty()).then(|| Initdata::from_toml(&initdata.into()).unwrap());
    let sandbox = Sandbox {
        vm_name: "podvm-cart-0-0123abcd",
        pod: &PodName { namespace: "shop".into(), name: "cart-0".into() },
        network: &network,
        vni: 555_003,
        initdata: initdata.as_ref(),
        auth_json: auth_json.as_ref(),
    };
    provision(options, sandbox)
}

/// The files by name, from a parser that is as strict as the VM's.
fn files(provision: &Provision) -> BTreeMap<String, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Document {
        write_files: Vec<Entry>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        path: String,
        content: String,
    }
    let yaml = BASE64_STANDARD.decode(provision.user_data.expose()).unwrap();
    let document: Document = serde_saphyr::from_slice(&yaml).unwrap();
    let name = |path: String| path.strip_prefix("/run/peerpod/").unwrap().to_owned();
    (document.write_files.into_iter()).map(|file| (name(file.path), file.content)).collect()
}

fn with_tls(settings: TlsSettings) -> (Value, Option<ClientTls>) {
    let options = Options { tls: Tls::new(settings).unwrap(), ..Options::default() };
    let provision = try_provision(&options, "", None).unwrap();
    (serde_json::from_str(&files(&provision)["apf.json"]).unwrap(), provision.tls)
}

#[test]
fn the_forwarders_configuration_is_spelt_as_it_expects() {
    let (config, tls) = with_tls(TlsSettings { disabled: true, ..TlsSettings::default() });
    let expected = json!({
        "pod-namespace": "shop",
        "pod-name": "cart-0",
        "pod-network": {
            "podip": "10.244.7.23/24", "pod-hw-addr": "5a:1c:0e:77:b2:09", "interface": "eth0",
            "worker-node-ip": "10.224.0.6/16", "tunnel-type": "vxlan",
            "routes": [
                {"dst": "0.0.0.0/0", "gw": "10.244.7.1", "dev": "eth0"},
                {"dst": "10.244.7.0/24", "dev": "eth0", "scope": "link"},
            ],
            "neighbors": [
                {"ip": "10.244.7.1", "hw-addr": "ee:ee:ee:ee:ee:ee", "dev": "eth0", "state": "permanent"},
            ],
            "mtu": 1450, "index": 0, "vxlan-port": 4789, "vxlan-id": 555_003,
            "dedicated": false, "external-net-via-pod-vm": false,
        },
    });
    assert_eq!((config, tls), (expected, None));
}

#[test]
fn a_pods_initdata_arrives_byte_for_byte_and_beats_the_default() {
    let default = Initdata::from_toml(&"algorithm = 'sha256'".into()).unwrap();
    let (head, tail) = default.encoded().split_at(20);
    let options = Options {
        initdata: Some(format!("{head}\n{tail}\n").parse().unwrap()),
        scratch_space: true,
        ..Options::default()
    };
    let plain = files(&try_provision(&options, "", None).unwrap());
    assert_eq!(plain["initdata"], default.encoded());
    assert_eq!(plain["scratch-space.marker"], "");

    let annotated = files(&try_provision(&options, TOML, None).unwrap());
    let gzip = BASE64_STANDARD.decode(&annotated["initdata"]).unwrap();
    let mut toml = String::new();
    flate2::read::GzDecoder::new(&gzip[..]).read_to_string(&mut toml).unwrap();
    assert_eq!(toml, TOML);
}

#[test]
fn invalid_initdata_is_refused_without_being_quoted() {
    for (toml, reason) in [
        ("algorithm = 'sha256'\nhunter2", "line 2"),
        ("algorithm = 'sha256'\n[data]\nkey = ['hunter2']", "line 3"),
        // A trailing comma in an inline table needs TOML 1.1, which the VM does not read.
        ("algorithm = 'sha256'\ndata = { key = 'hunter2', }", "line 2"),
        ("algorithm = 'hunter2'", "`algorithm` must be"),
        ("\u{feff}algorithm = 'sha256'", "byte order mark"),
        ("version = 'hunter2'", "`algorithm` must be"),
    ] {
        let error = Initdata::from_toml(&toml.into()).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
    assert!(matches!("!".parse::<Initdata>(), Err(initdata::Invalid::Base64)));
    let not_gzipped = BASE64_STANDARD.encode(TOML).parse::<Initdata>();
    assert!(matches!(not_gzipped, Err(initdata::Invalid::Gzip(_))));
}

#[test]
fn initdata_may_reach_each_limit_and_not_pass_it() {
    use initdata::Invalid::{Incompressible, TooDeep, TooLong, TooManyItems};
    let read = |rest: String| Initdata::from_toml(&format!("algorithm = 'sha256'\n{rest}").into());
    let nested = |depth| format!("a = {}{}", "[".repeat(depth), "]".repeat(depth));
    let dotted = |parts| format!("{} = 1.5", vec!["'a'"; parts].join(" . "));
    let header = |parts| format!("[{}]", vec!["a"; parts].join("."));
    for shape in [nested, dotted, header] {
        read(shape(8)).unwrap();
        assert!(matches!(read(shape(9)), Err(TooDeep { line: 2 })));
    }
    let keys = |count| (0..count).map(|n| format!("k{n} = 1\n")).collect();
    read(keys(9_999)).unwrap();
    assert!(matches!(read(keys(10_000)), Err(TooManyItems)));

    // What a policy holds is text, whatever it looks like.
    let policy = |text: String| read(format!("[data]\n'policy.rego' = '''\n{text}'''"));
    policy("a.b.c = [[{{\n".repeat(20_000)).unwrap();
    assert!(matches!(policy("a".repeat(4 << 20)), Err(TooLong)));
    let mut random = fastrand::Rng::with_seed(1);
    let noise = std::iter::repeat_with(|| random.alphanumeric()).take(200_000).collect();
    assert!(matches!(policy(noise), Err(Incompressible)));
}

#[test]
fn user_data_may_fill_azures_limit_and_beyond_it_the_parts_are_named() {
    let tls = Tls::new(TlsSettings { disabled: true, ..TlsSettings::default() }).unwrap();
    let options = Options { tls, ..Options::default() };
    let padded = |len| try_provision(&options, TOML, Some(&"x".repeat(len)));
    let unpadded = BASE64_STANDARD.decode(padded(0).unwrap().user_data.expose());
    let room = 49_152 - unpadded.unwrap().len();

    assert_eq!(padded(room).unwrap().user_data.expose().len(), 65_536);
    let error = padded(room + 1).unwrap_err().to_string();
    for part in ["65540 bytes", "apf.json ", "auth.json 6", "initdata "] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn every_vm_gets_keys_of_its_own() {
    let [(first, ours), (second, others)] = [(); 2].map(|()| with_tls(TlsSettings::default()));
    for key in ["tls-server-key", "tls-server-cert", "tls-client-ca"] {
        assert_ne!(first[key].as_str().unwrap(), second[key].as_str().unwrap());
    }
    let (ours, others) = (ours.unwrap(), others.unwrap());
    assert!(ours.identifies_vm());
    assert_ne!(ours.trust, others.trust);
    assert_ne!(ours.identity, others.identity);
}

#[test]
fn no_settings_with_tls_leave_the_forwarder_without_a_client_ca() {
    let own = certificates::client().unwrap();
    for bits in 0..8 {
        let [custom_ca, own_client, skip_verify] = [1, 2, 4].map(|bit| bits & bit != 0);
        let Identity { certificate, key } = &own.identity;
        let bundle = format!("{certificate}{}{}", own.authority, key.expose());
        let (config, tls) = with_tls(TlsSettings {
            skip_verify,
            ca_certificates: custom_ca.then(|| own.authority.clone()),
            client_certificate: own_client.then_some(bundle),
            client_key: own_client.then(|| key.clone()),
            ..TlsSettings::default()
        });
        let (client_ca, tls) = (config["tls-client-ca"].as_str().unwrap(), tls.unwrap());
        assert!(client_ca.starts_with("-----BEGIN CERTIFICATE-----"));
        assert_eq!(client_ca == certificate, own_client, "only the leaf may be sent");
        assert_eq!(config.get("tls-server-key").is_none(), custom_ca);
        assert_eq!(tls.server_name == "podvm-server", custom_ca);
        assert_eq!(tls.trust == ServerTrust::Anyone, skip_verify);
    }
}

#[test]
fn versions_and_suites_reach_both_ends() {
    let (config, tls) = with_tls(TlsSettings {
        min_version: Some(TlsVersion::V1_2),
        cipher_suites: vec![" TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305".parse().unwrap()],
        ..TlsSettings::default()
    });
    let suites = ["TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"];
    assert_eq!(config["tls-min-version"], "VersionTLS12");
    assert_eq!(config["tls-cipher-suites"], json!(suites));
    assert_eq!(tls.unwrap().cipher_suites, suites);

    assert!("TLS_NULL".parse::<CipherSuite>().is_err());
}

#[test]
fn bad_tls_settings_are_reported_together() {
    let [one, another] = [(); 2].map(|()| certificates::client().unwrap().identity);
    let errors = Tls::new(TlsSettings {
        ca_certificates: Some("not PEM".into()),
        client_certificate: Some(one.certificate),
        client_key: Some(another.key),
        min_version: Some(TlsVersion::V1_3),
        cipher_suites: vec!["TLS_AES_128_GCM_SHA256".parse().unwrap()],
        ..TlsSettings::default()
    });
    let settings: Vec<_> = errors.unwrap_err().iter().map(|error| error.setting).collect();
    assert_eq!(settings, ["CACERT_FILE", "CERT_KEY", "TLS_CIPHER_SUITES"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_content_can_change_the_documents_structure(characters: Vec<char>) {
        let text = String::from_iter(characters) + "\"\u{85}\n  - path: /run/peerpod/aa.toml";
        let files = files(&try_provision(&Options::default(), "", Some(&text)).unwrap());
        prop_assert_eq!(Vec::from_iter(files.keys()), ["apf.json", "auth.json"]);
        prop_assert_eq!(&files["auth.json"], &text);
    }
}
