//! The last release's daemon and relay are replaced by this release's, under running pods.

use std::path::PathBuf;

use serde_json::json;

use crate::rig::volumes::{arriving_spec, pod_with_disk, pod_with_uid};
use crate::rig::{self, eventually};

#[test]
#[ignore = "needs the path of a build of the last release in RELEASED_BINARY"]
fn an_upgrade_loses_and_leaks_nothing() {
    let released = PathBuf::from(std::env::var("RELEASED_BINARY").unwrap());
    rig::run(async |sim| {
        let mut old_relay = sim.command(&["relay"]).program(&released).start_relay().await;
        let new = sim.serve().with_relay().env("SWEEP_INTERVAL", "100ms").env("SWEEP_GRACE", "2h");
        let old = new.clone().program(&released);

        let mut daemon = old.start().await;
        let (db, mount, disk_id) = pod_with_disk(&sim, "db").await;
        let (web, stopped) = (pod_with_uid(&sim, "web").await, pod_with_uid(&sim, "stopped").await);
        let (db_agent, web_agent, _) = tokio::join!(db.run(), web.run(), stopped.run());
        web_agent.check().await.unwrap();
        // The old daemon may restart after the new relay has come, and must still find its pods.
        let mut relay = sim.start_relay().await;
        daemon.kill().await;
        daemon = old.start().await;
        sim.fault(json!({"operation": "vm.delete", "do": "status", "status": 409, "times": 0}))
            .await;
        stopped.stop().await.unwrap();
        assert!(daemon.terminate().await.success());
        assert_eq!(sim.inventory().await.vms.len(), 3);

        sim.clear_faults().await;
        let mut daemon = new.start().await;
        eventually("the pending deletion ends", async || !stopped.record().exists()).await;
        assert_eq!(sim.inventory().await.vms.len(), 2);
        web_agent.check().await.unwrap();
        web.echo_stream().await;
        let told = arriving_spec(&db, &db_agent, &[&mount]).await.annotations;
        rig::assert_contains(&told["io.confidentialcontainers.org.cloud_volumes"], &disk_id);

        daemon.kill().await;
        std::fs::remove_file(web.record()).unwrap();
        let _daemon = new.env("SWEEP_GRACE", "1ms").start().await;
        sim.let_requests_pass("vm.list", 3).await;
        assert_eq!(sim.inventory().await.vms.len(), 2, "a lost record cost a live pod its VM");

        let later = pod_with_uid(&sim, "later").await;
        let later_agent = later.run().await;
        for pod in [db, web] {
            pod.stop().await.unwrap();
        }
        // It would take its pods with it, and it removes RELAY_SOCKET.
        assert!(old_relay.terminate().await.success());
        let last = pod_with_uid(&sim, "last").await;
        last.run().await.check().await.unwrap();
        later_agent.check().await.unwrap();
        for pod in [later, last] {
            pod.stop().await.unwrap();
        }
        sim.assert_nothing_left().await;
        assert!(relay.terminate().await.success());
    });
}
