//! Fails and kills the controller at each of its requests to Azure.

use serde_json::{Value, json};
use tonic::Status;

use crate::rig::controller::{Client, Controller, claim};
use crate::rig::{self, Code, Sim, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Create,
    Grow,
    Delete,
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    /// The controller is killed, before or after Azure has acted on the request.
    Crash { applied: bool },
    /// This request and all later ones are refused.
    Refusal,
    /// The same, but Azure acts on each and loses its answer.
    Silence,
    /// The operation that the request begins fails.
    Failure,
}

/// The requests of one call: the operation, and how many of it come before.
fn steps(call: Call) -> [(&'static str, u32); 4] {
    let change = match call {
        Call::Create => "disk.put",
        Call::Grow => "disk.patch",
        Call::Delete => "disk.delete",
    };
    [("disk.get", 0), (change, 0), ("poll", 0), ("disk.get", 1)]
}

async fn make(call: Call, client: &Client, id: &str) -> Result<(), Status> {
    match call {
        Call::Create => client.create(claim("pvc-1", 8, &[])).await.map(|it| assert_eq!(it, id)),
        Call::Grow => client.grow(id, 16).await.map(|gib| assert_eq!(gib, 16)),
        Call::Delete => client.delete(id).await,
    }
}

/// Fails unless what the call asks for is true in Azure.
async fn assert_done(sim: &Sim, call: Call, id: &str) {
    let disks = sim.inventory().await.data_disks;
    let Some(gib) = [(Call::Create, 8), (Call::Grow, 16)].iter().find(|it| it.0 == call) else {
        return assert!(disks.is_empty(), "{disks:?}");
    };
    assert_eq!(Vec::from_iter(disks.iter().map(|disk| &disk["gib"])), [gib.1]);
    let disk: Value = sim.get(&format!("/resources?id={id}")).await;
    assert_eq!(disk["properties"]["provisioningState"], "Succeeded");
}

async fn uid(sim: &Sim) -> Option<Value> {
    sim.inventory().await.data_disks.first().map(|disk| disk["uid"].clone())
}

async fn start(sim: &Sim) -> Controller {
    sim.controller().env("AZURE_DISK_RESOURCE_GROUP", "").start_controller().await
}

#[test]
fn no_disk_is_leaked_or_made_twice() {
    let mishaps = [
        Mishap::Crash { applied: false },
        Mishap::Crash { applied: true },
        Mishap::Refusal,
        Mishap::Silence,
        Mishap::Failure,
    ];
    rig::run_each(&mishaps, async |sim, &mishap| {
        sim.scenario(json!({"buckets": 0})).await;
        let (id, mut controller) = (sim.compute_id("disks/pvc-1"), start(&sim).await);
        let indices = if matches!(mishap, Mishap::Failure) { 1..2 } else { 0..4 };
        for index in indices {
            for call in [Call::Create, Call::Grow, Call::Delete] {
                let (operation, skip) = steps(call)[index];
                println!("{call:?} at {operation} {skip}");
                let mut fault = match mishap {
                    Mishap::Crash { applied } => json!({"do": "hold", "applied": applied}),
                    Mishap::Refusal => json!({"do": "status", "status": 403, "times": 0}),
                    Mishap::Silence => json!({"do": "lose", "applied": true, "times": 0}),
                    Mishap::Failure => json!({"do": "fail_operation", "code": "InternalError"}),
                };
                (fault["operation"], fault["skip"]) = (operation.into(), skip.into());
                let (before, logged) = (uid(&sim).await, sim.get::<Vec<Value>>("/requests").await);
                sim.fault(fault).await;

                let client = controller.client.clone();
                let crash = async {
                    if matches!(mishap, Mishap::Crash { .. }) {
                        sim.wait_until_held().await;
                        controller.process.kill().await;
                        sim.post("/held/discard", json!({})).await;
                        controller = start(&sim).await;
                    }
                };
                let (first, ()) = tokio::join!(make(call, &client, &id), crash);
                sim.clear_faults().await;
                let requests: Vec<Value> =
                    sim.get(&format!("/requests?since={}", logged.len())).await;
                assert!(requests.iter().any(|it| it["fault"].is_string()), "no request met it");

                let made = uid(&sim).await;
                match first {
                    Ok(()) => assert_done(&sim, call, &id).await,
                    Err(_) if matches!(mishap, Mishap::Crash { .. }) => {}
                    // The provisioner would forget a claim that is deleted now.
                    Err(status) if call == Call::Create && status.code() != Code::Unavailable => {
                        assert_eq!(made, None, "{status}");
                    }
                    Err(_) => {}
                }
                eventually("it succeeds", async || make(call, &controller.client, &id).await).await;
                assert_done(&sim, call, &id).await;
                if let (Some(earlier), Some(now)) = (before.or(made), uid(&sim).await) {
                    assert_eq!(earlier, now, "it is another disk");
                }
            }
        }
        assert_eq!(sim.get::<Value>("/violations").await, json!([]));
    });
}
