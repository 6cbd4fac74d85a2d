//! A pod under traffic, for tests of what it survives.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Agent, Pod, Sim};

/// A pod in use: a WaitProcess is pending, and output, a TCP stream and health checks flow.
pub struct Busy {
    pub pod: Pod,
    agent: Agent,
    rounds: watch::Receiver<u64>,
    work: JoinHandle<()>,
}

impl Busy {
    pub async fn start(sim: &Sim, name: &str) -> Self {
        let pod = sim.pod(name).await;
        let agent = pod.run().await;
        let mut stream = pod.echo_stream().await;
        let (report, rounds) = watch::channel(0);
        let shim = agent.clone();
        let work = tokio::spawn(async move {
            let checker = Agent(shim.0.with_timeout(Duration::from_secs(30)));
            let flowing = async {
                for round in 1.. {
                    assert_eq!(shim.read_stdout("app").await.unwrap(), round);
                    stream.write_u64(round).await.unwrap();
                    assert_eq!(stream.read_u64().await.unwrap(), round);
                    checker.check().await.unwrap();
                    report.send_replace(round);
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            tokio::select! {
                status = shim.wait_process("pause") => assert_eq!(status.unwrap(), 137),
                () = flowing => {}
            }
        });
        Self { pod, agent, rounds, work }
    }

    pub async fn assert_flowing(&mut self) {
        self.rounds.mark_unchanged();
        self.rounds.changed().await.expect("the pod's work has failed");
    }

    pub async fn finish(self) {
        self.agent.signal_process("pause").await.unwrap();
        self.work.await.unwrap();
        assert_eq!(self.pod.guest().await.connections, 1, "the forwarder was redialled");
        self.pod.stop().await.unwrap();
    }

    /// As a shim that dies: no StopVM is sent.
    pub fn hang_up(&self) {
        self.work.abort();
        self.agent.0.hang_up();
    }
}
