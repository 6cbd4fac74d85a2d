//! Writes `benches/link-order.ld`, from the functions that a daemon and its relay run under Valgrind.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::json;

use crate::contender::Contender;
use crate::rig::{Sim, eventually};
use crate::stats::figures;
use crate::{Figures, crowd, hour};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/link-order.ld");
const PROFILES: &str = "/run/profiles";
/// Of a mangled name. Longer ones gain little, and go out of date sooner.
const PREFIX: usize = 128;
const HEAD: &str = "\
/* Written by `cargo bench -- link-order`. See \"The order of the code\" in docs/dev/testing.md. */
SECTIONS { .text.hot : {
*(.text.unlikely.*)
";
const TAIL: &str = "} } INSERT BEFORE .text;\n";

pub async fn run(sim: &Sim, contender: &Contender) -> Figures {
    fs::create_dir(PROFILES).unwrap();
    let output = format!("--callgrind-out-file={PROFILES}/%p");
    let profiled = |command| {
        let options = ["--tool=callgrind", "--demangle=no", "--compress-strings=no", &output];
        let launch = sim.command(&options).program(Path::new("valgrind"));
        launch.arg(contender.ours.to_str().unwrap()).arg(command).with_relay()
    };
    let cluster = hour::cluster("node-1").await;
    let serve = profiled("serve").env("KUBECONFIG", &cluster.kubeconfig);
    let (mut relay, mut daemon) = (profiled("relay").start_relay().await, serve.start().await);
    eventually("it has swept", async || !sim.requests("vm.list").await.is_empty()).await;
    daemon.probe("/readyz").await;
    daemon.terminate().await;
    relay.terminate().await;
    let without_pods = patterns();

    let mut relay = profiled("relay").start_relay().await;
    let mut daemon = serve.env("WARM_VMS", 1).start().await;
    daemon.wait_for_pool(1).await;

    let pods = crowd::pods(sim, 3).await;
    let running = pods.iter().map(async |pod| {
        cluster.put_pod(&pod.name, &pod.id, json!({}));
        pod.run_with_pause().await
    });
    let _agents = futures_util::future::join_all(running).await;
    for pod in &pods {
        pod.stop().await.unwrap();
    }
    daemon.wait_for_log("nothing is left of the sandbox").await;
    daemon.terminate().await;
    relay.terminate().await;

    let for_pods = &patterns() - &without_pods;

    let count = without_pods.len() + for_pods.len();
    let groups =
        [without_pods, for_pods].map(|group| format!("*(\n{})\n", String::from_iter(group)));
    fs::write(SCRIPT, [HEAD, &groups.concat(), TAIL].concat()).unwrap();
    figures([("patterns", count as f64)])
}

/// For all that has run so far.
fn patterns() -> BTreeSet<String> {
    let read = |file: fs::DirEntry| fs::read_to_string(file.path()).unwrap();
    let profiles = String::from_iter(fs::read_dir(PROFILES).unwrap().flatten().map(read));
    profiles.lines().filter_map(|line| pattern(line.strip_prefix("fn=")?)).collect()
}

/// The line for a function's section, without the parts of its name that change with each build.
fn pattern(name: &str) -> Option<String> {
    // Valgrind numbers the levels of a recursion.
    let name = name.split('\'').next()?;
    let stem = match name.get(..2)? {
        "_Z" => &name[..name.rfind("17h")? + "17h".len()],
        "_R" => name.split('.').next()?,
        // A C function. Valgrind gives an address for one that has no name.
        _ => {
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
            return (is_plain && !name.starts_with("0x")).then(|| format!(".text.{name}\n"));
        }
    };
    Some(format!(".text.{stem:.PREFIX$}*\n"))
}
