//! A failure, a caller's hang-up and a `kill -9` at every step of start, of a claim and of stop.
//!
//! The sweep stays idle here, since no VM gets as old as its grace: the journal alone must do.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::rig::{self, Agent, Condition, Launch, PODS_DIR, Pod, Sim, Status, eventually};
use crate::warm::assert_nothing_left_after;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Between CreateVM and StartVM.
    Created,
    /// StartVM waits for an ARM operation that has not reached Azure.
    Start(&'static str),
    /// The same, where Azure has acted and only the answer is missing.
    StartApplied(&'static str),
    /// StartVM waits for a guest in this condition.
    Guest(Condition),
    Running,
    Stop(&'static str),
    StopApplied(&'static str),
}

const STEPS: [Step; 19] = [
    Step::Created,
    Step::Start("vm.put"),
    Step::StartApplied("vm.put"),
    Step::Start("nic.get"),
    Step::Start("public_ip.get"),
    Step::Start("poll"),
    Step::Guest(Condition::Unreachable),
    Step::Guest(Condition::PortClosed),
    Step::Guest(Condition::WrongCertificate),
    Step::Guest(Condition::SilentAgent),
    Step::Running,
    Step::Stop("vm.delete"),
    Step::StopApplied("vm.delete"),
    Step::Stop("poll"),
    Step::Stop("nic.get"),
    Step::Stop("nic.delete"),
    Step::StopApplied("nic.delete"),
    Step::Stop("public_ip.delete"),
    Step::Stop("disk.delete"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Failure,
    HangUp,
    Kill,
}

#[test]
fn nothing_is_left_whatever_happens_at_whichever_step() {
    let mishaps = [Mishap::Failure, Mishap::HangUp, Mishap::Kill];
    let cases = STEPS.map(|step| mishaps.map(|mishap| (step, mishap)));
    rig::run_each(cases.as_flattened(), async |sim, &(step, mishap)| {
        // The most parts that a VM can have, and an Azure that leaves each to the daemon.
        let scenario =
            json!({"quirks": {"cascade_fails": "always"}, "timing": {"nic_reserved": 30}});
        sim.scenario(scenario).await;
        let serve = settings(sim.serve().env("USE_PUBLIC_IP", true), step, mishap);
        let mut daemon = serve.start().await;
        let pod = sim.pod("web").await;

        if mishap == Mishap::Failure {
            fail_at(&sim, &pod, step).await;
        } else {
            let caller = bring_to(&sim, &pod, step).await;
            if mishap == Mishap::Kill {
                daemon.kill().await;
                daemon = serve.start().await;
            }
            drop(caller);
            // A request that was on its way may yet arrive.
            sim.release_held().await;
        }
        sim.assert_nothing_left().await;
        assert!(daemon.is_running());
    });
}

/// The steps of a warm VM's claim.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Claim {
    /// It is in the pod's record, and not yet out of its own.
    InBothRecords,
    Dialling,
    Attached,
    Copying,
    Hook,
    Retagging,
}

#[test]
fn nothing_is_left_whatever_happens_at_whichever_step_of_a_claim() {
    use Claim::*;
    let steps = [InBothRecords, Dialling, Attached, Copying, Hook, Retagging];
    let cases =
        steps.map(|step| [Mishap::Failure, Mishap::HangUp, Mishap::Kill].map(|it| (step, it)));
    rig::run_each(cases.as_flattened(), async |sim, &(step, mishap)| {
        sim.scenario(
            json!({"quirks": {"cascade_fails": "always"}, "timing": {"nic_reserved": 30}}),
        )
        .await;
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay().env("WARM_VMS", 1);
        let mut daemon = serve.start().await;
        daemon.wait_for_pool(1).await;
        let vm = sim.inventory().await.vms.remove(0);
        let warm_directory = Path::new(PODS_DIR).join(&vm.tags["peerpod-sandbox"]);
        let warm_record = fs::read(warm_directory.join("sandbox.json")).unwrap();
        let pod = sim.pod("web").await;
        let mut caller = bring_claim_to(&sim, &pod, &vm.name, step).await;

        match mishap {
            Mishap::Failure => sim.evict(&vm.name).await,
            Mishap::HangUp => caller.shutdown().await,
            Mishap::Kill => {
                daemon.kill().await;
                if step == InBothRecords {
                    fs::create_dir_all(&warm_directory).unwrap();
                    fs::write(warm_directory.join("sandbox.json"), warm_record).unwrap();
                }
                daemon = serve.start().await;
            }
        }
        sim.set_condition("", Condition::Healthy).await;
        sim.release_held().await;
        if mishap == Mishap::Kill && ![InBothRecords, Dialling].contains(&step) {
            // The relay finishes the claim by itself.
            let agent = caller.join_next().await.unwrap().unwrap().unwrap();
            if step == Attached {
                pod.create_pause(&agent).await.unwrap();
            }
            pod.assert_reachable().await;
            assert_eq!(pod.vm().await.name, vm.name);
        }
        drop(caller);
        pod.stop().await.unwrap();
        assert_nothing_left_after(&sim, daemon, &serve).await;
    });
}

async fn bring_claim_to(
    sim: &Sim,
    pod: &Pod,
    vm: &str,
    step: Claim,
) -> JoinSet<Result<Agent, Status>> {
    let (mut caller, own) = (JoinSet::new(), pod.clone());
    if let Claim::InBothRecords | Claim::Dialling = step {
        sim.set_condition(vm, Condition::SilentAgent).await;
        caller.spawn(async move { own.try_run().await });
        let has_claimed = async || fs::read_to_string(pod.record()).is_ok_and(|it| it.contains(vm));
        eventually("the claim is journalled", has_claimed).await;
        return caller;
    }
    if step == Claim::Retagging {
        sim.fault(json!({"operation": "vm.patch", "do": "hold"})).await;
    }
    let agent = pod.run().await;
    agent.check().await.unwrap();
    let (condition, call) = match step {
        Claim::Copying => (Condition::SilentAgent, "CopyFile"),
        Claim::Hook => (Condition::StuckHook, "CreateContainer"),
        Claim::Retagging => (Condition::Healthy, "CreateContainer"),
        _ => (Condition::Healthy, "Check"),
    };
    sim.set_condition(vm, condition).await;
    caller.spawn(async move {
        if step != Claim::Attached {
            agent.create_container(own.pause_container()).await?;
        }
        Ok(agent)
    });
    eventually("the call has come", async || sim.guest(vm).await.calls.contains_key(call)).await;
    if step == Claim::Retagging {
        sim.wait_until_held().await;
    }
    caller
}

/// Shortens the one wait that the case has to sit out.
fn settings(serve: Launch, step: Step, mishap: Mishap) -> Launch {
    match (step, mishap) {
        (Step::Created, Mishap::Failure) => serve,
        (Step::Created, _) => (serve.env("SWEEP_INTERVAL", "100ms")).env("SWEEP_GRACE", "1s"),
        (Step::Guest(_), Mishap::Failure) => serve.env("PROXY_TIMEOUT", "1s"),
        _ => serve,
    }
}

/// Where an ARM step is, as a fault names it.
fn fault_at(step: Step, action: &str) -> Value {
    let (operation, applied) = match step {
        Step::Start(operation) | Step::Stop(operation) => (operation, false),
        Step::StartApplied(operation) | Step::StopApplied(operation) => (operation, true),
        _ => unreachable!("{step:?} is not a call to ARM"),
    };
    json!({"operation": operation, "applied": applied, "do": action})
}

/// Makes the step fail. The caller stays, and calls StopVM only for a pod that has started.
async fn fail_at(sim: &Sim, pod: &Pod, step: Step) {
    // More errors in a row than one call's retries outlast.
    let errors = || {
        let mut fault = fault_at(step, "status");
        (fault["status"], fault["times"]) = (500.into(), 8.into());
        fault
    };
    let met = async || {
        let requests: Vec<rig::Request> = sim.get("/requests").await;
        requests.iter().any(|request| request.status == Some(500))
    };
    match step {
        Step::Created => {
            pod.create().await.unwrap();
            pod.replace_netns().await;
            pod.start().await.unwrap_err();
        }
        Step::Start(_) | Step::StartApplied(_) => {
            sim.fault(errors()).await;
            let started = pod.try_run().await;
            eventually("the step has failed", met).await;
            if started.is_ok() {
                pod.stop().await.unwrap();
            }
        }
        Step::Guest(condition) => {
            sim.set_condition("", condition).await;
            assert!(pod.try_run().await.is_err());
        }
        Step::Running => {
            let agent = pod.run().await;
            agent.check().await.unwrap();
            sim.evict(&pod.vm().await.name).await;
            agent.wait_process("pause").await.unwrap_err();
        }
        Step::Stop(_) | Step::StopApplied(_) => {
            let mut caller = stop_into(sim, pod, errors()).await;
            caller.join_next().await.unwrap().unwrap().unwrap();
            eventually("the step has failed", met).await;
        }
    }
}

/// The shim's part in a step. Dropping it hangs up.
type Caller = JoinSet<Result<(), Status>>;

/// Returns once the daemon is stuck at the step.
async fn bring_to(sim: &Sim, pod: &Pod, step: Step) -> Caller {
    let mut caller = Caller::new();
    let own = pod.clone();
    match step {
        Step::Created => drop(pod.create().await.unwrap()),
        Step::Start(_) | Step::StartApplied(_) => {
            sim.set_condition("", Condition::Unreachable).await;
            sim.fault(fault_at(step, "hold")).await;
            caller.spawn(async move { own.try_run().await.map(drop) });
            sim.wait_until_held().await;
        }
        Step::Guest(condition) => {
            sim.set_condition("", condition).await;
            caller.spawn(async move { own.try_run().await.map(drop) });
            eventually("the daemon has got to the guest", async || {
                let guest = pod.guest().await;
                match condition {
                    Condition::WrongCertificate => guest.refused_handshakes > 0,
                    Condition::SilentAgent => guest.calls.contains_key("Check"),
                    // The VM has booted, and the daemon knows where to dial.
                    _ => {
                        pod.vm().await.state == "Succeeded" && pod.tunnel_remotes().await.len() == 1
                    }
                }
            })
            .await;
        }
        Step::Running => {
            let agent = pod.run().await;
            agent.check().await.unwrap();
            caller.spawn(async move { agent.wait_process("pause").await.map(drop) });
        }
        Step::Stop(_) | Step::StopApplied(_) => {
            caller = stop_into(sim, pod, fault_at(step, "hold")).await;
            sim.wait_until_held().await;
        }
    }
    caller
}

/// Starts the pod, calls StopVM, and orders `fault` too late for any call of the start to meet it.
async fn stop_into(sim: &Sim, pod: &Pod, fault: Value) -> Caller {
    pod.run().await;
    let at_once = fault["operation"] == "vm.delete";
    let gate = json!({"operation": "vm.delete", "do": "hold"});
    sim.fault(if at_once { fault.clone() } else { gate }).await;
    let mut caller = Caller::new();
    let pod = pod.clone();
    caller.spawn(async move { pod.stop().await });
    if !at_once {
        sim.wait_until_held().await;
        sim.fault(fault).await;
        sim.release_held().await;
    }
    caller
}
