//! From CreateVM to a pod that answers on its address: ours from a pool, and upstream's.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::Figures;
use crate::contender::{Contender, Who};
use crate::crowd;
use crate::rig::{Pod, Sim};
use crate::stats::{figures, percentile};

const AT_ONCE: usize = 10;
const ONE_BY_ONE: usize = 10;

async fn start(pod: &Pod) -> f64 {
    let began = Instant::now();
    let agent = pod.run().await;
    pod.create_pause(&agent).await.unwrap();
    pod.assert_reachable().await;
    began.elapsed().as_secs_f64()
}

pub async fn run(sim: &Sim, contender: &Contender) -> Figures {
    let pods = crowd::pods(sim, AT_ONCE + ONE_BY_ONE).await;
    let (crowd, singles) = pods.split_at(AT_ONCE);
    let deployment = contender.deploy_with_pool(sim, AT_ONCE).await;
    if contender.who != Who::Ours {
        // Its CreateVM fails if a link is added while it lists the node's.
        let starts = singles.iter().zip(0..).map(async |(pod, turn)| {
            sleep(Duration::from_secs(1) * turn).await;
            start(pod).await
        });
        return figures([("median", percentile(join_all(starts).await, 50))]);
    }

    deployment.wait_for_pool(AT_ONCE).await;
    let together = join_all(crowd.iter().map(start)).await;
    let mut alone = Vec::new();
    for pod in singles {
        deployment.wait_for_pool(1).await;
        alone.push(start(pod).await);
    }
    figures([
        ("median", percentile(alone.clone(), 50)),
        ("p99", percentile(alone, 99)),
        ("together median", percentile(together.clone(), 50)),
        ("together slowest", percentile(together, 100)),
    ])
}
