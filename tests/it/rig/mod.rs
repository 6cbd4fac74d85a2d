//! What the tests stand on. Each runs on a simulated node of its own:
//!
//! ```ignore
//! #[test]
//! fn a_pod_comes_and_goes() {
//!     rig::run(async |sim| {
//!         let _daemon = sim.serve().env("TAGS", "team=a").start().await;
//!         let pod = sim.pod("web").await;
//!         let agent = pod.run().await;
//!         agent.check().await.unwrap();
//!         pod.stop().await.unwrap();
//!         sim.assert_nothing_left().await;
//!     });
//! }
//! ```
//!
//! The node has its own network, `/run` and process ids, so ports and paths never clash between
//! tests, and nothing outlives one. A test that fails prints the logs of the processes it started.

pub mod controller;
pub mod frames;
pub mod messages;
pub mod volumes;

mod busy;
mod daemon;
mod kubernetes;
mod launch;
mod leftovers;
mod node;
mod pod;
mod process;
mod shim;
mod sim;
mod turns;
mod wait;
mod watches;

use std::fmt::Debug;
use std::process::{Command, Stdio};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::busy::Busy;
pub use self::daemon::Daemon;
pub use self::kubernetes::{CLUSTER_UID, Kubernetes};
pub use self::launch::{Launch, Output};
pub use self::node::{file, link_index, netfilter, netlink};
pub use self::pod::{Pod, Shape};
pub use self::process::{LogsOnPanic, Process};
pub use self::shim::{Agent, Connection, Shim, Status};
pub use self::sim::{Condition, GuestReport, Request, Sim, Vm};
pub use self::wait::{TIMEOUT, eventually};
pub use tonic::Code;

pub const BINARY: &str = env!("CARGO_BIN_EXE_peerpod-azure");
/// Where a daemon listens, unless it is given [`Launch::node`].
pub const SOCKET: &str = "/run/peerpod/hypervisor.sock";
pub const PODS_DIR: &str = "/run/peerpod/pods";
pub const RELAY_SOCKET: &str = "/run/peerpod/relay.sock";

/// Nobody has its private half.
pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g";

/// How much faster than Azure the tests run: a VM takes about a third of a second.
pub const TIME_SCALE: u32 = 100;

/// Cases spend most of their time waiting.
const CASES_AT_ONCE: usize = 8;
const CASE: &str = "PEERPOD_TEST_CASE";
const FINISHED: &str = "the test's body ran to its end";

/// Runs the calling test's body on a simulated node.
pub fn run(body: impl AsyncFnOnce(Sim)) {
    run_for(5 * TIMEOUT, body);
}

/// [`run`], for a test that may take up to `limit`.
pub fn run_for(limit: Duration, body: impl AsyncFnOnce(Sim)) {
    if std::env::var_os(CASE).is_some() {
        return run_here(limit, body);
    }
    let (passed, output) = run_inside(&test_name(), 0);
    println!("{output}");
    assert!(passed, "failed on the simulated node");
}

/// [`run`], for each case on a node of its own, several at a time.
pub fn run_each<C: Debug + Sync>(cases: &[C], body: impl AsyncFnOnce(Sim, &C)) {
    if let Ok(index) = std::env::var(CASE) {
        let case = &cases[index.parse::<usize>().unwrap()];
        return run(async |sim| body(sim, case).await);
    }
    let test = test_name();
    let queue = Mutex::new(cases.iter().enumerate());
    let failed = Mutex::new(Vec::new());
    let next = || queue.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| {
                while let Some((index, case)) = next() {
                    if let (false, output) = run_inside(&test, index) {
                        println!("=== {case:?}\n{output}");
                        failed.lock().push(case);
                    }
                }
            });
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

fn test_name() -> String {
    let thread = std::thread::current();
    thread.name().expect("a test's thread has its name").into()
}

/// Runs this executable again under `simulate`, for one case of one test. Whatever the test does
/// before it calls the rig is therefore done again.
fn run_inside(test: &str, case: usize) -> (bool, String) {
    let _turn = turns::Turn::wait();
    let output = Command::new(BINARY)
        .args(["simulate", "--time-scale", &TIME_SCALE.to_string(), "--"])
        .arg(std::env::current_exe().unwrap())
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .env(CASE, case.to_string())
        .env("TMPDIR", "/run")
        .env_remove("RUST_LOG")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success() && text.contains(FINISHED), text)
}

fn run_here(limit: Duration, body: impl AsyncFnOnce(Sim)) {
    let _logs = LogsOnPanic;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime
        .block_on(async { tokio::time::timeout(limit, body(Sim::new())).await })
        .expect("the test ran out of time");
    println!("{FINISHED}");
}

/// Fails the test, showing `text`, unless it contains `part`.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
