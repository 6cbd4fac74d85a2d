//! Help, completions, the version, and cloud-api-adaptor's ways of starting the daemon.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::rig::{self, BINARY, assert_contains, eventually};

fn stdout(args: &[&str]) -> String {
    let output = Command::new(BINARY).args(args).env_clear().output().unwrap();
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_commands_help_has_examples() {
    let commands = "serve,relay,check,network setup,vm list,vm show,vm console,vm delete,vm sweep,\
                    selftest,status,bundle,withdraw,network teardown,demo,simulate,completions,\
                    csi-controller,image import,";
    for command in commands.split(',') {
        let args: Vec<_> = command.split_whitespace().chain(["--help"]).collect();
        let help = stdout(&args);
        assert_contains(&help, "Examples:");
        assert!(!help.contains('\x1b'), "colour in a pipe");
    }
}

#[test]
fn help_offers_only_the_settings_that_a_command_reads() {
    assert_contains(&stdout(&["serve", "-help"]), "AZURE_IMAGE_ID");
    let help = stdout(&["vm", "list", "--help"]);
    assert!(help.contains("--resourcegroup") && !help.contains("--imageid"));
}

#[test]
fn the_version_is_a_flag_and_a_command() {
    let expected = format!("peerpod-azure {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!([stdout(&["--version"]), stdout(&["version"])], [expected.clone(), expected]);
    let mut entry_point = Command::new(BINARY);
    let output = entry_point.arg0("entrypoint.sh").arg("--version").env_clear().output().unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stdout), env!("CARGO_PKG_VERSION"));
}

#[test]
fn completions_know_the_commands_and_the_settings() {
    for shell in ["bash", "zsh", "fish"] {
        let script = stdout(&["completions", shell]);
        assert!(script.contains("console") && script.contains("subnetid"), "{shell}");
    }
}

#[test]
fn upstreams_chart_and_command_line_both_start_the_daemon() {
    rig::run(async |_| {
        std::os::unix::fs::symlink(BINARY, "/run/entrypoint.sh").unwrap();
        let mut entry_point = tokio::process::Command::new("/run/entrypoint.sh");
        entry_point.env("CLOUD_PROVIDER", "azure");
        entry_point.env("optionals", "-socket /run/one.sock -vxlan-min-id=7 -disable-tls");
        let mut go_style = tokio::process::Command::new(BINARY);
        go_style.args(
            "azure -socket=/run/two.sock -peerpods-limit-per-node -1 --disable-cvm=false"
                .split(' '),
        );

        for (mut command, socket) in [(entry_point, "/run/one.sock"), (go_style, "/run/two.sock")] {
            let mut daemon = command.stdin(Stdio::null()).spawn().unwrap();
            eventually("the daemon listens", async || {
                assert!(daemon.try_wait().unwrap().is_none(), "the daemon exited");
                tokio::net::UnixStream::connect(socket).await
            })
            .await;
            daemon.kill().await.unwrap();
        }
    });
}
