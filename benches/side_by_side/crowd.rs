//! Many pods at the same time: on one daemon, and on ten that share one identity's buckets.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::Figures;
use crate::contender::Contender;
use crate::rig::{Pod, Request, Sim};
use crate::stats::figures;

pub const SIZES: [usize; 3] = [10, 100, 200];

pub async fn pods(sim: &Sim, count: usize) -> Vec<Pod> {
    let mut pods = Vec::new();
    for number in 0..count {
        pods.push(sim.pod(&format!("pod-{number}")).await);
    }
    pods
}

/// Before any starts: upstream's CreateVM fails if a link is added while it lists the node's.
async fn create(pods: &[Pod]) {
    for pod in pods {
        pod.create().await.unwrap();
    }
}

/// Starts them all, reads the memory while all run, and stops them all.
pub async fn on_one_daemon(sim: &Sim, contender: &Contender, count: usize) -> Figures {
    // Slow enough that upstream is not throttled into failing.
    const GAP: Duration = Duration::from_millis(250);
    let pods = pods(sim, count).await;
    let deployment = contender.deploy(sim).await;
    // Time for the first sweep and whatever else follows start-up.
    sleep(Duration::from_secs(3)).await;
    let (idle, idle_anonymous) = (deployment.memory("Pss:"), deployment.memory("RssAnon"));

    create(&pods).await;
    let _agents = join_all(pods.iter().zip(0..).map(async |(pod, turn)| {
        sleep(GAP * turn).await;
        pod.start().await.unwrap();
        let agent = pod.agent().await.unwrap();
        agent.check().await.unwrap();
        agent
    }))
    .await;
    let (busy, busy_anonymous) = (deployment.memory("Pss:"), deployment.memory("RssAnon"));
    join_all(pods.iter().zip(0..).map(async |(pod, turn)| {
        sleep(GAP * turn).await;
        pod.stop().await.unwrap();
    }))
    .await;
    deployment.settle(sim).await;
    figures([
        ("idle", idle / 1024.0),
        ("idle anonymous", idle_anonymous / 1024.0),
        ("busy", busy / 1024.0),
        ("busy anonymous", busy_anonymous / 1024.0),
        ("memory", (busy - idle) / count as f64),
        ("cpu", deployment.cpu_seconds().await * 1e3 / count as f64),
    ])
}

const BURST: usize = 100;
const BUCKETS: f64 = 0.25;
/// Every VM of the burst takes the recorded median, so that runs can be compared.
const CREATE: f64 = 32.0;
const GUEST: f64 = -5.0;

pub async fn burst(sim: &Sim, contender: &Contender) -> Figures {
    let mut daemons = Vec::new();
    for node in 0..10 {
        // The nodes share a network namespace here, so each needs VNIs of its own.
        let vnis = format!("--vxlan-min-id={}", 555_000 + 1000 * node);
        let launch = contender.launch(sim, Some(&format!("node-{node}")));
        daemons.push(launch.arg(&vnis).start().await);
    }
    let pods = pods(sim, BURST).await.into_iter().zip(daemons.iter().cycle());
    let pods: Vec<_> = pods.map(|(pod, daemon)| pod.on(daemon)).collect();
    create(&pods).await;
    // This also fills the buckets, so start-up's requests do not count.
    let timing = json!({"create": [CREATE, CREATE], "guest": GUEST});
    sim.scenario(json!({"buckets": BUCKETS, "timing": timing})).await;
    let start_up = sim.get::<Vec<Request>>("/requests").await.len();

    let began = Instant::now();
    let outcomes = join_all(
        pods.iter().map(async |pod| pod.start().await.map(|()| began.elapsed().as_secs_f64())),
    )
    .await;
    let failures = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    let (by_azure, others): (Vec<_>, Vec<_>) =
        failures.partition(|status| status.message().contains("429"));
    if let Some(status) = others.first() {
        eprintln!("{:?}: the first failure that was no 429: {status}", contender.who);
    }
    let up: Vec<_> = outcomes.iter().flatten().copied().collect();
    let requests: Vec<Request> = sim.get(&format!("/requests?since={start_up}")).await;
    let throttled = requests.iter().filter(|request| request.status == Some(429));
    figures([
        ("failed", (by_azure.len() + others.len()) as f64),
        ("failed by 429", by_azure.len() as f64),
        ("last", up.into_iter().fold(0.0, f64::max)),
        ("throttled", throttled.count() as f64),
    ])
}
