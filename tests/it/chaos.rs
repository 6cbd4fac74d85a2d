//! Many lifecycles at once, with faulted ARM calls, scarce capacity, hang-ups, kills,
//! upgrades of the relay, changing settings, partitions, and a second node that sweeps.
//!
//! The seed fixes each lifecycle's plan, the kills' order and Azure's draws, but not how they
//! interleave. `CHAOS_SEED` chooses another.

mod second_node;
mod shape;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use self::second_node::SecondNode;
use self::shape::Shape;
use crate::rig::volumes::{disk, pod_with_uid, publish};
use crate::rig::{self, Daemon, Launch, Pod, SOCKET, Sim, eventually};

const AT_ONCE: usize = 10;
const RAN: &str = "pods that ran";
const WARM: &str = "pods on a warm VM";
const UPGRADES: &str = "upgrades of the relay";
const SHAPES: &str = "warm VMs whose shape was checked";
const CHANGES: &str = "changes of the settings";
const LONG: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Relay {
    InProcess,
    Separate,
    SeparateWithPool,
}

#[test]
fn chaos_leaks_nothing() {
    rig::run_each(&[Relay::InProcess, Relay::Separate], async |sim, &relay| {
        chaos(&sim, relay, 60).await;
    });
}

#[test]
#[ignore = "takes minutes"]
fn long_chaos_with_the_relay_in_process() {
    rig::run_for(LONG, async |sim| chaos(&sim, Relay::InProcess, 1000).await);
}

#[test]
#[ignore = "takes minutes"]
fn long_chaos_with_a_separate_relay() {
    rig::run_for(LONG, async |sim| chaos(&sim, Relay::Separate, 1000).await);
}

#[test]
#[ignore = "takes minutes"]
fn long_chaos_with_a_pool() {
    rig::run_for(LONG, async |sim| chaos(&sim, Relay::SeparateWithPool, 1000).await);
}

#[test]
fn descriptors_and_tasks_stay_flat() {
    rig::run(async |sim| {
        let usage = without_kills(&sim, 2, 40).await;
        assert_no_growth(&usage);
    });
}

#[test]
#[ignore = "takes minutes"]
fn long_run_keeps_descriptors_tasks_and_memory_flat() {
    rig::run_for(LONG, async |sim| {
        let usage = without_kills(&sim, 5, 200).await;
        assert_no_growth(&usage);
        // The first rounds fill the allocator's arenas. After them, under 1 KiB a lifecycle.
        let growth = usage[4].memory_kib.saturating_sub(usage[1].memory_kib);
        assert!(growth < 600, "{usage:#?}");
    });
}

async fn chaos(sim: &Sim, relay: Relay, lifecycles: u64) {
    let second_node = match relay {
        Relay::InProcess => None,
        _ => Some(SecondNode::start(sim).await),
    };
    let has_pool = relay == Relay::SeparateWithPool;
    let run = Run { second_node, has_shapes: has_pool, ..Run::new(sim).await };
    let serve = match relay {
        Relay::InProcess => serve(sim),
        Relay::Separate => serve(sim).with_relay(),
        Relay::SeparateWithPool => {
            sim.scenario(json!({"quota": {"standardDCASv5Family": 40}})).await;
            let sizes = "Standard_DC2as_v5,Standard_DC2ads_v5,Standard_DC4as_v5";
            let pool = [("WARM_VMS", "3"), ("WARM_VMS_MAX", "8"), ("AZURE_INSTANCE_SIZES", sizes)];
            serve(sim).with_relay().envs(&pool)
        }
    };
    let mut serve = run.second_node.iter().fold(serve, |serve, node| node.admit(serve));
    let mut relay = match relay {
        Relay::InProcess => None,
        _ => Some(sim.start_relay().await),
    };
    let mut lingering = Vec::new();
    let mut daemon = serve.spawn();
    let done = Cell::new(false);
    let mut rng = Rng::with_seed(run.seed);
    // Kills go by progress and not by the clock, so that a slow machine still gets pods running.
    let killer = async {
        for kill in 1.. {
            // One in four comes while the daemon recovers from the last.
            let more = if kill % 4 == 0 { 0 } else { rng.u64(1..=10) };
            // A pool needs time to fill again.
            let due = run.counted(RAN) + if has_pool { 3 * more } else { more };
            eventually("more pods run", async || done.get() || run.counted(RAN) >= due).await;
            if done.get() {
                break;
            }
            sleep(Duration::from_millis(rng.u64(0..500))).await;
            assert!(daemon.is_running(), "the daemon exited by itself");
            run.obstruct(kill).await;
            if let Some(node) = &run.second_node {
                node.partition(sim, &mut rng).await;
                run.count("partitions");
            }
            if let (Some(relay), 1) = (&mut relay, kill % 2) {
                // Kubernetes may stop the old one before the new one runs, or after.
                if rng.bool() {
                    relay.signal(Signal::SIGTERM);
                }
                let old = std::mem::replace(relay, sim.start_relay().await);
                old.signal(Signal::SIGTERM);
                lingering.push(old);
                run.count(UPGRADES);
            }
            if let (Some(relay), 2) = (&mut relay, kill % 4) {
                relay.kill().await;
                run.count("kills of the relay");
                *relay = sim.start_relay().await;
            } else if has_pool && kill % 8 == 3 {
                // Not before it has the journal: one that still waits for it would leave at once.
                daemon.wait_until_serving().await;
                let mut next = serve.spawn();
                // Under Azure's faults its preflight can fail, and then it takes nothing over.
                let waits =
                    async || !next.is_running() || next.log().contains("the journal's lock");
                eventually("the next daemon waits", waits).await;
                if next.is_running() {
                    assert!(std::mem::replace(&mut daemon, next).terminate().await.success());
                    run.count("rollouts");
                }
            } else {
                daemon.kill().await;
                if has_pool && kill % 3 == 0 {
                    run.count(CHANGES);
                    serve =
                        serve.clone().env("ENABLE_SCRATCH_SPACE", run.counted(CHANGES) % 2 == 1);
                }
                run.count("kills of the daemon");
                run.spoil_records(&mut rng);
                let frozen = match kill % 8 {
                    1 => relay.as_ref(),
                    5 => lingering.last(),
                    _ => None,
                };
                frozen.inspect(|relay| relay.signal(Signal::SIGSTOP));
                daemon = serve.spawn();
                if let Some(relay) = frozen {
                    sleep(Duration::from_millis(rng.u64(0..1000))).await;
                    relay.signal(Signal::SIGCONT);
                    run.count("freezes of the relay");
                }
            }
        }
    };
    let pods = async {
        run.lifecycles(0..lifecycles).await;
        done.set(true);
    };
    tokio::join!(killer, pods);
    assert!(run.counted("kills of the daemon") > 0);
    assert_eq!(run.counted(UPGRADES) > 0, relay.is_some());
    if has_pool {
        assert!(run.counted(WARM) > 0 && run.counted(SHAPES) > 0 && run.counted(CHANGES) > 0);
        daemon.kill().await;
        daemon = serve.envs(&[("WARM_VMS", "0"), ("WARM_VMS_MAX", "0")]).spawn();
        daemon.wait_until_serving().await;
    }
    if let Some(node) = &run.second_node {
        (0..node.swept().await).for_each(|_| run.count("VMs that the second node swept"));
    }
    run.finish(lifecycles).await;
    for mut relay in lingering {
        assert!(relay.wait().await.success());
    }
}

#[derive(Debug)]
struct Usage {
    descriptors: usize,
    tasks: usize,
    memory_kib: u64,
}

/// What the daemon holds after each round, once all its pods are gone.
async fn without_kills(sim: &Sim, rounds: u64, each: u64) -> Vec<Usage> {
    let run = Run::new(sim).await;
    let daemon = serve(sim).start().await;
    let mut usage = Vec::new();
    for round in 0..rounds {
        run.lifecycles(round * each..(round + 1) * each).await;
        sim.assert_nothing_left().await;
        usage.push(measure(&daemon).await);
        println!("after {}: {:?}", (round + 1) * each, usage[round as usize]);
    }
    run.finish(rounds * each).await;
    usage
}

async fn measure(daemon: &Daemon) -> Usage {
    let tasks = daemon.metrics().await.sum("peerpod_tasks", &[]);
    assert!(tasks > 0.0);
    Usage {
        descriptors: daemon.open_descriptors(),
        tasks: tasks as usize,
        memory_kib: daemon.memory_kib(),
    }
}

/// Idle connections to ARM come and go, each with a descriptor and a task. A leak on any path
/// that a quarter of the lifecycles take is larger even in the short run.
fn assert_no_growth(usage: &[Usage]) {
    let (first, last) = (&usage[0], &usage[usage.len() - 1]);
    assert!(last.descriptors < first.descriptors + AT_ONCE, "{usage:#?}");
    assert!(last.tasks < first.tasks + AT_ONCE, "{usage:#?}");
}

fn serve(sim: &Sim) -> Launch {
    sim.serve()
        .env("AZURE_INSTANCE_SIZES", "Standard_DC2as_v5,Standard_DC2ads_v5")
        .env("PEERPODS_LIMIT_PER_NODE", 100)
        .env("AZURE_ZONES", "1,2")
        .env("SWEEP_INTERVAL", "500ms")
        // Only seeded VMs are this old, so the sweep cannot cover for a leak.
        .env("SWEEP_GRACE", "2h")
}

/// How a lifecycle's shim behaves.
#[derive(Clone, Copy, Debug)]
enum Plan {
    Orderly,
    NeverStarts,
    HangsUpInStart,
    StopsDuringStart,
    DiesWhileRunning,
    LosesItsVm,
    LosesItsRecord,
    HangsUpInStop,
}

struct Run<'a> {
    sim: &'a Sim,
    seed: u64,
    began: Instant,
    counts: RefCell<BTreeMap<String, u64>>,
    /// The records that the next kill of the daemon loses or damages.
    at_risk: RefCell<Vec<PathBuf>>,
    /// The VMs that have answered a pod, by the sandbox's id.
    used: RefCell<BTreeMap<String, String>>,
    second_node: Option<SecondNode>,
    /// Whether some pods ask for a larger size, and some bring initdata.
    has_shapes: bool,
}

impl<'a> Run<'a> {
    const FOREIGN: [&'static str; 5] = [
        "podvm-another-cluster",
        "podvm-another-node",
        "podvm-no-creation-time",
        "podvm-no-node-tag",
        "podvm-untagged",
    ];

    async fn new(sim: &'a Sim) -> Self {
        let seed = std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().unwrap());
        let tags = |cluster: &str, node: &str| {
            json!({
                "peerpod-cluster": cluster, "peerpod-node": node, "peerpod-sandbox": "old",
                "peerpod-namespace": "default", "peerpod-pod": "old",
            })
        };
        let ([a, b, c, d, e], day) = (Self::FOREIGN, 86_400);
        for vm in [
            json!({"name": a, "age": day, "tags": tags("another", "node-1")}),
            json!({"name": b, "age": day, "tags": tags("simulated", "node-10")}),
            json!({"name": c, "age": null, "tags": tags("simulated", "node-1")}),
            json!({"name": d, "age": day, "tags": {"peerpod-cluster": "simulated"}}),
            json!({"name": e, "age": day}),
            // This one must go, which shows that the sweep has looked at the others.
            json!({"name": "podvm-orphan", "age": day, "tags": tags("simulated", "node-1"), "foreign": false}),
        ] {
            sim.post("/vms", vm).await;
        }
        sim.scenario(json!({
            "seed": seed,
            "fault_rate": 0.2,
            "quota": {"standardDCASv5Family": 8},
            "shortages": [{"zone": "1"}],
            "quirks": {"cascade_fails": "unfinished", "cascade_lag": 5, "list_lag": 10},
        }))
        .await;
        Self {
            sim,
            seed,
            began: Instant::now(),
            counts: RefCell::default(),
            at_risk: RefCell::default(),
            used: RefCell::default(),
            second_node: None,
            has_shapes: false,
        }
    }

    /// Faults that Azure's random ones do not cover, each for the next few requests.
    async fn obstruct(&self, round: usize) {
        let faults = [
            json!({"path": "virtualMachines/podvm-", "method": "GET", "do": "answer", "status": 404, "body": "<html>"}),
            json!({"method": "DELETE", "do": "answer", "status": 404, "body": "<html>"}),
            json!({"operation": "poll", "do": "status", "status": 503}),
            json!({"operation": "vm.delete", "do": "status", "status": 409, "code": "ScopeLocked"}),
            json!({"operation": "nic.get", "do": "throttle", "shape": "arm", "retry_after": 5}),
        ];
        let mut fault = faults[round % faults.len()].clone();
        fault["times"] = 6.into();
        self.sim.fault(fault).await;
    }

    /// Spares a record that alone knows of a leftover part, a PUT in doubt or a claim: no tag leads there.
    fn spoil_records(&self, rng: &mut Rng) {
        for path in self.at_risk.take() {
            let record: Value = fs::read(&path)
                .map_or(Value::Null, |record| serde_json::from_slice(&record).unwrap());
            let vms = &record["vms"];
            let is_tagged = vms[0]["in_doubt"] != true && vms[0]["update"].is_null();
            if record["running"] == true && vms[1].is_null() && is_tagged {
                if rng.bool() { fs::remove_file(path) } else { fs::write(path, "{") }.unwrap();
                self.count("records lost or damaged");
            }
        }
    }

    fn count(&self, what: &str) {
        *self.counts.borrow_mut().entry(what.into()).or_default() += 1;
    }

    fn counted(&self, what: &str) -> u64 {
        self.counts.borrow().get(what).copied().unwrap_or(0)
    }

    async fn lifecycles(&self, numbers: std::ops::Range<u64>) {
        let numbers = RefCell::new(numbers);
        let next = || numbers.borrow_mut().next();
        let worker = async |_| {
            while let Some(number) = next() {
                self.lifecycle(number).await;
            }
        };
        join_all((0..AT_ONCE).map(worker)).await;
    }

    async fn lifecycle(&self, number: u64) {
        let mut rng = Rng::with_seed(self.seed << 32 | number);
        let plan = match rng.u8(0..20) {
            0 => Plan::NeverStarts,
            1..=3 => Plan::HangsUpInStart,
            4..=5 => Plan::StopsDuringStart,
            6..=7 => Plan::DiesWhileRunning,
            8 => Plan::LosesItsVm,
            9..=10 => Plan::HangsUpInStop,
            11..=12 => Plan::LosesItsRecord,
            _ => Plan::Orderly,
        };
        let name = format!("pod-{number}");
        let shape = Shape::draw(&mut rng, self.has_shapes);
        let pod = shape.ask_for(pod_with_uid(self.sim, &name).await);
        if rng.u8(0..5) == 0 {
            let seed = json!({"name": format!("podvm-{name}-0123abcd-disk"), "zone_redundant": number.is_multiple_of(2)});
            publish(&pod, "data", &disk(self.sim, seed).await);
            self.count("data disks");
        }
        eventually("a daemon listens", async || UnixStream::connect(SOCKET).await).await;

        // Any call may fail, and the runtime's answer is always to remove the pod's network.
        self.second_node.iter().for_each(|node| node.add_pod(&name, &pod));
        let _ = self.play(&pod, shape, plan, &mut rng).await;
        if let Some(node) = &self.second_node {
            node.remove_pod(&name, self.used.borrow().get(&pod.id).map(String::as_str));
        }
        pod.remove_netns().await;
    }

    async fn play(
        &self,
        pod: &Pod,
        shape: Shape,
        plan: Plan,
        rng: &mut Rng,
    ) -> Result<(), rig::Status> {
        let moment = Duration::from_millis(rng.u64(0..600));
        pod.create().await?;
        let changes = self.counted(CHANGES);
        match plan {
            Plan::NeverStarts => return Ok(()),
            Plan::HangsUpInStart => {
                if timeout(moment, pod.start()).await.is_err() {
                    self.count("hang-ups");
                }
                return Ok(());
            }
            Plan::StopsDuringStart => {
                let stop = async {
                    sleep(moment).await;
                    pod.stop().await
                };
                return tokio::join!(pod.start(), stop).1;
            }
            _ => pod.start().await?,
        }
        self.count(RAN);
        let agent = pod.agent().await?;
        let vm = agent.vm_name().await?;
        assert!(self.used.borrow().values().all(|used| *used != vm), "{vm} has served two pods");
        self.used.borrow_mut().insert(pod.id.clone(), vm.clone());
        pod.create_pause(&agent).await?;
        if vm.starts_with("podvm-warm-") {
            self.count(WARM);
            // With no change since CreateVM, the daemon that started it had these settings.
            if changes == self.counted(CHANGES)
                && shape.check(self.sim, &vm, changes % 2 == 1).await
            {
                self.count(SHAPES);
            }
        }
        sleep(moment / 2).await;
        match plan {
            Plan::DiesWhileRunning => self.count("hang-ups"),
            Plan::LosesItsVm => {
                self.evict(pod, &vm).await;
                agent.wait_process("pause").await?;
            }
            Plan::LosesItsRecord => {
                self.at_risk.borrow_mut().push(pod.record());
                sleep(moment * 2).await;
                self.at_risk.borrow_mut().retain(|record| *record != pod.record());
                // Nothing on disk remembers this StopVM, so a kill leaves it to the sweep's grace.
                eventually("StopVM finds the VM", async || {
                    let _ = pod.stop().await;
                    let vms = self.sim.inventory().await.vms;
                    !vms.iter().any(|vm| vm.tags["peerpod-sandbox"] == pod.id)
                })
                .await;
            }
            Plan::HangsUpInStop => {
                if timeout(moment / 100, pod.stop()).await.is_err() {
                    self.count("hang-ups");
                }
            }
            _ => {
                pod.stop().await?;
                assert_eq!(pod.links().await, ["lo", "eth0"]);
            }
        }
        Ok(())
    }

    /// After a kill, the daemon may be quicker.
    async fn evict(&self, pod: &Pod, in_use: &str) {
        let vms = self.sim.inventory().await.vms;
        for vm in vms.iter().filter(|vm| vm.tags["peerpod-sandbox"] == pod.id || vm.name == in_use)
        {
            let url = format!("{}/vms/{}/evict", self.sim.setting("SIM_CONTROL"), vm.name);
            self.sim.http.post(url).send().await.unwrap();
        }
        self.count("evictions");
    }

    /// Faults go on until the end.
    async fn finish(&self, lifecycles: u64) {
        self.sim.assert_nothing_left().await;
        // The data disks are named like the OS disks of VMs that are gone. None may pass for one.
        let list = self.sim.command(&["vm", "list"]);
        let is_whole =
            |it: &rig::Output| it.code == 0 && !it.stderr.contains("parts that have no VM");
        let listed =
            eventually("the list is whole", async || Some(list.output().await).filter(is_whole));
        assert!(!listed.await.stdout.contains("-disk"));
        let mut inventory = self.sim.inventory().await;
        inventory.foreign_vms.sort();
        assert_eq!(inventory.foreign_vms, Self::FOREIGN);

        let requests: Vec<Value> = self.sim.get("/requests").await;
        for request in &requests {
            self.count("ARM calls");
            if request["operation"] == "vm.put" && request["status"] == 409 {
                self.count("PUTs refused with 409");
            }
            if !request["fault"].is_null() {
                self.count("ARM calls faulted");
            }
        }
        let counts = self.counts.take();
        let seconds = self.began.elapsed().as_secs();
        println!("seed {}: {lifecycles} lifecycles in {seconds} s: {counts:#?}", self.seed);

        let disks = inventory.data_disks;
        assert_eq!(disks.len() as u64, counts["data disks"]);
        assert!(disks.iter().all(|disk| disk["state"] == "Unattached"));
        // A daemon that does nothing leaks nothing.
        assert!(counts[RAN] > 0 && counts["ARM calls faulted"] > 0);
    }
}
