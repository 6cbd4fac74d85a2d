//! People's commands on their way to a cluster. `e2e/local` has them with a real API server.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::{assert_exit, json};
use crate::rig::{self, Kubernetes, assert_contains, file};

const HINT: &str = "--from-cluster takes the settings";

fn list(items: Value) -> Value {
    json!({"metadata": {}, "items": items})
}

/// A proxy for HTTP and SOCKS5 that leads to `target`, whatever it is asked for.
async fn proxy_to(target: String) -> std::net::SocketAddr {
    async fn serve(client: TcpStream, target: String) -> std::io::Result<()> {
        let mut client = BufReader::new(client);
        if client.fill_buf().await?.starts_with(&[5]) {
            client.read_exact(&mut [0; 3]).await?;
            client.write_all(&[5, 0]).await?;
            let mut head = [0; 5];
            client.read_exact(&mut head).await?;
            client.read_exact(&mut vec![0; usize::from(head[4]) + 2]).await?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        } else {
            while client.read_line(&mut String::new()).await? > "\r\n".len() {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await.map(drop)
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, target.clone()));
        }
    });
    address
}

#[test]
fn a_kubeconfigs_proxy_is_the_way_to_its_cluster() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).unwrap()).unwrap();
        let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
        let proxy = proxy_to(server.replace("http://", "")).await;
        for scheme in ["http", "socks5"] {
            config["clusters"][0]["cluster"] = json!({"server": "http://private.invalid:80", "proxy-url": format!("{scheme}://{proxy}")});
            let status = sim.command(&["status", "--output=json"]).env("NO_PROXY", "*");
            let output = status.env("KUBECONFIG", file(scheme, config.to_string())).output().await;
            assert_eq!(json(&output)["nodes"], json!([]), "{output:#?}");
        }
    });
}

#[test]
fn status_says_why_a_daemon_has_no_place_or_no_container() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let labels = json!({"app.kubernetes.io/component": "daemon"});
        let metadata = json!({"name": "daemon", "namespace": "own", "labels": labels});
        let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": "no such platform"}});
        let unplaced = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Too many pods"});
        let pods = json!([
            {"metadata": metadata, "spec": {"nodeName": "node-1"}, "status": {"containerStatuses": [{"state": waiting}]}},
            {"metadata": metadata, "status": {"conditions": [unplaced]}},
        ]);
        cluster.answer("/api/v1/pods", 200, list(pods));
        let output = sim.command(&["status"]).env("KUBECONFIG", &cluster.kubeconfig).output().await;
        assert_exit(&output, 1, "Unschedulable: Too many pods");
        assert_contains(&output.stdout, "ErrImagePull: no such platform");
    });
}

#[test]
fn a_person_who_has_no_settings_is_pointed_to_the_clusters() {
    rig::run(async |sim| {
        for (command, setting, is_hinted) in [
            (&["check"][..], ("AZURE_REGION", ""), true),
            (&["vm", "list"], ("AZURE_RESOURCE_GROUP", ""), true),
            (&["check"], ("DISABLECVM", "ture"), false),
            (&["serve"], ("AZURE_REGION", ""), false),
        ] {
            let output = sim.command(command).envs(&[setting]).output().await;
            assert_exit(&output, 2, setting.0);
            assert_eq!(output.stderr.contains(HINT), is_hinted, "{output:#?}");
        }
    });
}
