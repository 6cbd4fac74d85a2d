//! `kubectl port-forward`, for which the container runtime dials localhost in the pod's namespace.

use std::io::ErrorKind;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::rig::{self, Pod, Shape, eventually};

const ECHO: u16 = 7;

async fn dial(pod: &Pod, port: u16) -> std::io::Result<TcpStream> {
    pod.inside(TcpSocket::new_v4).unwrap().connect((Ipv4Addr::LOCALHOST, port).into()).await
}

async fn forwarded(pod: &Pod) -> TcpStream {
    eventually("the port is forwarded", async || dial(pod, ECHO).await.ok()).await
}

async fn assert_echoes(stream: &mut TcpStream) {
    let sent = Vec::from_iter((0..1 << 20).map(|index| (index % 251) as u8));
    let mut received = vec![0; sent.len()];
    let (mut from, mut to) = stream.split();
    tokio::try_join!(to.write_all(&sent), from.read_exact(&mut received)).unwrap();
    assert!(sent == received, "the echo differs");
}

#[test]
fn it_reaches_the_vm_on_every_pod_network_and_a_closed_port_is_refused() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        for shape in [Shape::Bridge, Shape::PointToPoint, Shape::Neighbour] {
            let pod = sim.shaped_pod("web", shape).await;
            pod.inside(|| std::fs::write("/proc/sys/net/ipv4/conf/all/rp_filter", "1")).unwrap();
            let _agent = pod.run().await;
            assert_echoes(&mut forwarded(&pod).await).await;
            assert_eq!(dial(&pod, 81).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
            pod.stop().await.unwrap();
            assert_eq!(dial(&pod, ECHO).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        }
        sim.assert_nothing_left().await;
    });
}

#[test]
fn connections_old_and_new_work_with_no_daemon_and_under_the_next() {
    rig::run(async |sim| {
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay().env("SWEEP_INTERVAL", "100ms");
        let mut daemon = serve.start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        let mut stream = forwarded(&pod).await;

        daemon.kill().await;
        assert_echoes(&mut stream).await;
        assert_echoes(&mut dial(&pod, ECHO).await.unwrap()).await;

        let daemon = serve.start().await;
        daemon.wait_for_log("the tunnel carries packets both ways").await;
        assert_echoes(&mut stream).await;
        assert_echoes(&mut dial(&pod, ECHO).await.unwrap()).await;
        assert!(!daemon.log().contains("port-forward"), "{}", daemon.log());
    });
}
