//! `simulate` and `demo` themselves: what they give a command, and that they leave no trace.

mod client;
mod disks;
mod gateway;
mod vms;

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::rig::{self, BINARY, Condition, assert_contains, eventually};

fn simulate(script: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["simulate", "--", "sh", "-c", script]);
    command
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_commands_exit_status_is_passed_on() {
    assert_eq!(simulate("exit 7").status().unwrap().code(), Some(7));
    assert_eq!(simulate("kill -9 $$").status().unwrap().code(), Some(137));
}

#[test]
fn real_settings_are_replaced_by_the_simulators() {
    let real = [
        "AZURE_CLIENT_SECRET",
        "AZURE_FEDERATED_TOKEN_FILE",
        "SUBNET_ID",
        "https_proxy",
        "KUBECONFIG",
        "KUBERNETES_SERVICE_HOST",
    ];
    let mut command = simulate("env");
    command.env_clear().envs(real.map(|name| (name, "the-users-own")));
    let environment = stdout(command.env("TAGS", "kept=yes"));
    assert!(!environment.contains("the-users-own"));
    assert_contains(&environment, "TAGS=kept=yes");
    assert_contains(&environment, "AZURE_SUBSCRIPTION_ID=");
}

#[test]
fn the_node_shares_no_namespace_with_the_host() {
    for kind in ["net", "mnt", "pid"] {
        let path = format!("/proc/self/ns/{kind}");
        let inside = stdout(&mut simulate(&format!("readlink {path}")));
        let outside = fs::read_link(&path).unwrap();
        assert_contains(&inside, kind);
        assert_ne!(inside.trim(), outside.to_str().unwrap());
    }
}

/// Starts a script that holds its stdout open from a process that has left its session.
fn simulate_until_ready(script: &str) -> (Child, impl Read + use<>) {
    let script = format!("{script}; setsid sleep 1000 & echo ready; wait");
    let mut child = simulate(&script).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut line = String::new();
    output.read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    (child, output)
}

#[test]
fn no_process_outlives_the_simulator_however_it_ends() {
    for (signal, farewell) in [
        (Signal::SIGINT, "asked to stop\n"),
        (Signal::SIGTERM, "asked to stop\n"),
        (Signal::SIGKILL, ""),
    ] {
        let (mut child, mut output) = simulate_until_ready("trap 'echo asked to stop; exit' TERM");
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        child.wait().unwrap();
        // The pipe ends only when the last process that holds it has.
        let mut rest = String::new();
        output.read_to_string(&mut rest).unwrap();
        assert_eq!(rest, farewell, "{signal}");
    }
}

#[test]
fn azure_answers_under_its_public_names() {
    rig::run(async |sim| {
        let url = "https://management.azure.com/subscriptions/x?api-version=2024-07-01";
        let address = tokio::net::lookup_host("management.azure.com:443").await;
        assert!(address.unwrap().all(|address| address.ip().is_loopback()));
        assert_eq!(sim.http.get(url).send().await.unwrap().status(), 401);
    });
}

#[test]
fn the_demo_shows_each_step_whatever_the_users_settings() {
    for (flags, special) in [(&[][..], "NIC  podvm-web-"), (&["--public-ip"], "203.0.113.")] {
        let mut demo = Command::new(BINARY);
        demo.envs([("DISABLECVM", "perhaps"), ("HTTP_PROXY", "http://127.0.0.1:1")]);
        let shown = stdout(demo.arg("demo").args(flags));
        for part in [
            "Preflight",
            "Nothing left",
            special,
            "Hello from demo/web",
            "Hello from jobs/web on podvm-warm-",
            "empty",
        ] {
            assert_contains(&shown, part);
        }
    }
}

#[test]
fn the_demo_shows_the_refusal_of_a_subnet_with_no_way_out() {
    let shown = stdout(Command::new(BINARY).args(["demo", "--no-nat-gateway"]));
    assert_contains(&shown, "network setup");
    assert!(!shown.contains("StartVM"));
}

#[test]
fn a_guest_command_gets_the_user_data_and_ends_with_its_vm() {
    rig::run(async |sim| {
        let command = r#"head -n 1 "$USER_DATA"; ls /run/netns; echo "$VM_NAME"; sleep 1234"#;
        sim.set_image(json!({"command": command})).await;
        let is_running = || {
            let processes = fs::read_dir("/proc").unwrap().flatten();
            let mut commands = processes.flat_map(|entry| fs::read(entry.path().join("cmdline")));
            commands.any(|command| command == b"sleep\x001234\0")
        };
        let _daemon = sim.serve().start().await;
        let pod = sim.pod("web").await;
        let seen = eventually("the command has run", async || {
            let console = pod.guest().await.console;
            Some(console).filter(|console| console.contains("podvm-web-") && is_running())
        });
        tokio::select! {
            _ = pod.try_run() => panic!("StartVM ended, though nothing listens"),
            console = seen => assert_contains(&console, "#cloud-config\npodns\npodvm-web-"),
        }
        sim.assert_nothing_left().await;
        eventually("the command has ended", async || !is_running()).await;
    });
}

#[test]
fn a_cut_has_taken_effect_when_its_control_call_returns() {
    rig::run(async |sim| {
        let _daemon = sim.serve().env("TIME_SCALE", 1).start().await;
        let pod = sim.pod("web").await;
        let _agent = pod.run().await;
        let forwarder = SocketAddr::from((pod.vm().await.private_ip.unwrap(), 15150));
        for _ in 0..500 {
            sim.set_condition("web", Condition::Unreachable).await;
            // Between namespaces, the kernel runs a whole handshake within the call that begins it.
            let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
            socket.connect(&forwarder.into()).unwrap_err();
            assert!(socket.peer_addr().is_err(), "a connection got through the cut");
            drop(socket);
            sim.set_condition("web", Condition::Healthy).await;
        }
    });
}
