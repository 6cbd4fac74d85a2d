//! Pods that come one after another, and go as soon as they have answered one call.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Figures;
use crate::contender::{Contender, Who};
use crate::crowd;
use crate::rig::{Pod, Request, Sim};
use crate::stats::{figures, now, percentile};

/// When the guest begins to listen.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Guest {
    /// 5 s before Azure's operation ends.
    Early,
    /// 15 s after it.
    Late,
}

/// The Unix times of one pod's life.
struct Life {
    vm: String,
    start_called: f64,
    listening: f64,
    start_returned: f64,
    stop_called: f64,
    stop_returned: f64,
}

async fn live(sim: &Sim, pod: &Pod) -> Life {
    let vm = format!("podvm-{}-{}", pod.name, &pod.id[..8]);
    pod.create().await.unwrap();
    let start_called = now();
    pod.start().await.unwrap();
    let start_returned = now();
    let agent = pod.agent().await.unwrap();
    agent.check().await.unwrap();
    let listening = sim.guest(&vm).await.listening_at.unwrap();
    let stop_called = now();
    pod.stop().await.unwrap();
    Life { vm, start_called, listening, start_returned, stop_called, stop_returned: now() }
}

pub async fn run(sim: &Sim, contender: &Contender, guest: Guest) -> Figures {
    let offset = if guest == Guest::Early { -5 } else { 15 };
    sim.scenario(json!({"timing": {"guest": offset}})).await;
    // Far enough apart that one pod's key generation does not wait for another's.
    let (count, gap) = match contender.who {
        Who::Upstream => (20, Duration::from_secs(4)),
        _ => (100, Duration::from_millis(1200)),
    };
    let pods = crowd::pods(sim, count).await;
    let deployment = contender.deploy(sim).await;
    let start_up = sim.get::<Vec<Request>>("/requests").await.len();

    let lives = join_all(pods.iter().zip(0..).map(async |(pod, turn)| {
        tokio::time::sleep(gap * turn).await;
        live(sim, pod).await
    }))
    .await;
    deployment.settle(sim).await;
    let cpu = deployment.cpu_seconds().await;

    let mut requests: Vec<Request> = sim.get(&format!("/requests?since={start_up}")).await;
    requests.retain(|request| {
        request.path.starts_with("/subscriptions") && request.operation != "vm.list"
    });
    let first = |operation: &str, life: &Life| {
        let mut requests = requests.iter().filter(|request| request.operation == operation);
        requests.find(|request| request.path.ends_with(&life.vm)).unwrap()
    };
    let ready = || lives.iter().map(|life| life.start_returned - life.listening);
    let put = lives.iter().map(|life| first("vm.put", life).at - life.start_called);
    let stop = lives.iter().map(|life| {
        let delete = first("vm.delete", life);
        (life.stop_returned - life.stop_called) - (delete.answered_at.unwrap() - delete.at)
    });
    let throttled = requests.iter().filter(|request| request.status == Some(429));
    figures([
        ("ready median", percentile(ready(), 50)),
        ("ready p99", percentile(ready(), 99)),
        ("put p99", percentile(put, 99) * 1e3),
        ("stop p99", percentile(stop, 99) * 1e3),
        ("requests", requests.len() as f64 / count as f64),
        ("throttled", throttled.count() as f64),
        ("cpu", cpu * 1e3 / count as f64),
    ])
}
