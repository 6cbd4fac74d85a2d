//! Initdata that is built to be expensive, from a pod and from the operator.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzEncoder;

use crate::rig::{self, Code, assert_contains};

const HEAD: &str = "algorithm = 'sha256'\nversion = '0.1.0'\n";

fn dotted(parts: usize) -> String {
    vec!["a"; parts].join(".")
}

/// Documents, and why each is refused.
fn expensive() -> [(String, &'static str); 4] {
    let tables = format!("x = {}1{}", format!("{{{} = ", dotted(78)).repeat(77), "}".repeat(77));
    let lines = |parts| (0..20_000).map(move |n| format!("k{n}.{} = 1\n", dotted(parts)));
    let documents = [
        (tables, "nests more than 8 deep"),
        (lines(70).collect(), "nests more than 8 deep"),
        (lines(7).collect(), "over 10000 keys"),
        (format!("x = [{}]", "{},".repeat(1_000_000)), "over 10000 keys"),
    ];
    documents.map(|(body, reason)| (format!("{HEAD}{body}"), reason))
}

fn policy(text: &str) -> String {
    format!("{HEAD}[data]\n'aa.toml' = ''\n'policy.rego' = '''\n{text}'''")
}

fn encoded(toml: &str) -> String {
    let mut gzip = Vec::new();
    GzEncoder::new(toml.as_bytes(), Compression::default()).read_to_end(&mut gzip).unwrap();
    BASE64_STANDARD.encode(gzip)
}

/// A document whose encoded form has about `length` characters.
fn incompressible(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    policy(&std::iter::repeat_with(|| random.alphanumeric()).take(length).collect::<String>())
}

#[test]
fn a_pods_is_refused_and_a_large_policy_still_works() {
    rig::run(async |sim| {
        let _daemon = sim.serve().capped().start().await;
        for (toml, reason) in expensive() {
            let pod = sim.pod("web").await.annotate("cc_init_data", &toml);
            let refusal = pod.create().await.unwrap_err();
            assert_eq!(refusal.code(), Code::InvalidArgument);
            assert_contains(refusal.message(), reason);
        }
        let rules: String = (0..4000)
            .map(|n| format!("allow_{n} if {{ input.OCI.Process.Args[0] == \"/bin/{n}\" }}\n"))
            .collect();
        assert!(rules.len() > 200_000);
        let pod = sim.pod("web").await.annotate("cc_init_data", &policy(&rules));
        pod.run().await.check().await.unwrap();
    });
}

#[test]
fn the_operators_is_refused_by_name_unless_a_pod_can_start_with_it() {
    rig::run(async |sim| {
        let [tables, _, keys, elements] = expensive();
        let bomb = (policy(&"a".repeat(5 << 20)), "bytes of text");
        for (toml, reason) in
            [tables, keys, elements, bomb, (incompressible(55_000), "Azure allows")]
        {
            for command in ["check", "serve"] {
                let output = sim.command(&[command]).capped().env("INITDATA", encoded(&toml));
                let output = output.output().await;
                assert_eq!(output.code, 2, "{output:#?}");
                assert_contains(&output.stderr, "INITDATA");
                assert_contains(&output.stderr, reason);
            }
        }
        let _daemon = sim.serve().env("INITDATA", encoded(&incompressible(44_000))).start().await;
        sim.pod("web").await.run().await.check().await.unwrap();
    });
}
