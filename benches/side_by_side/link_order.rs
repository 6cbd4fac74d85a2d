//! Writes `src/link-order.ld`, from the functions that a daemon and its relay run under Valgrind.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::json;

use crate::contender::Contender;
use crate::rig::Sim;
use crate::stats::figures;
use crate::{Figures, crowd, hour};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/link-order.ld");
const PROFILES: &str = "/run/profiles";
/// Of a mangled name. Longer ones gain little, and go out of date sooner.
const PREFIX: usize = 40;
const HEAD: &str = "\
/* Written by `cargo bench -- link-order`. See \"The order of the code\" in docs/dev/testing.md. */
SECTIONS { .text.hot : { *(
.text.unlikely.*
";
const TAIL: &str = ") } } INSERT BEFORE .text;\n";

pub async fn run(sim: &Sim, contender: &Contender) -> Figures {
    fs::create_dir(PROFILES).unwrap();
    let output = format!("--callgrind-out-file={PROFILES}/%p");
    let profiled = |command| {
        let options = ["--tool=callgrind", "--demangle=no", "--compress-strings=no", &output];
        let launch = sim.command(&options).program(Path::new("valgrind"));
        launch.arg(contender.ours.to_str().unwrap()).arg(command).with_relay()
    };
    let cluster = hour::cluster("node-1").await;
    let mut relay = profiled("relay").start_relay().await;
    let serve = profiled("serve").env("KUBECONFIG", &cluster.kubeconfig).env("WARM_VMS", 1);
    let mut daemon = serve.start().await;
    daemon.wait_for_pool(1).await;

    let pods = crowd::pods(sim, 3).await;
    let running = pods.iter().map(async |pod| {
        cluster.put_pod(&pod.name, &pod.id, json!({}));
        pod.run_with_pause().await
    });
    let _agents = futures_util::future::join_all(running).await;
    daemon.probe("/readyz").await;
    for pod in &pods {
        pod.stop().await.unwrap();
    }
    daemon.wait_for_log("nothing is left of the sandbox").await;
    daemon.terminate().await;
    relay.terminate().await;

    let read = |file: fs::DirEntry| fs::read_to_string(file.path()).unwrap();
    let profiles = String::from_iter(fs::read_dir(PROFILES).unwrap().flatten().map(read));
    let names = profiles.lines().filter_map(|line| line.strip_prefix("fn="));
    let patterns = BTreeSet::from_iter(names.filter_map(pattern));
    let count = patterns.len();
    fs::write(SCRIPT, [HEAD, &String::from_iter(patterns), TAIL].concat()).unwrap();
    figures([("patterns", count as f64)])
}

/// The line for a function's section, without the hash that changes with each build. The standard
/// library's own functions are mangled in another way, and lie together already.
fn pattern(name: &str) -> Option<String> {
    let name = name.split('\'').next().filter(|name| name.starts_with("_ZN"))?;
    let (path, _hash) = name.rsplit_once("17h")?;
    Some(format!(".text.{path:.PREFIX$}*\n"))
}
