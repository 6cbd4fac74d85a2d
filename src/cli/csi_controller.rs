//! `csi-controller`: makes, grows and deletes the disks of persistent volumes.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use tracing::info;

use crate::azure::{Arm, preflight};
use crate::cluster::{self, Cluster};
use crate::{config, csi, socket, telemetry};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure csi-controller
  peerpod-azure csi-controller --endpoint /run/csi/csi.sock --disk-resource-group volumes

The chart runs it beside Kubernetes' csi-provisioner and csi-resizer, which call it.")]
pub struct Args {
    /// The socket to listen on
    #[arg(long, value_name = "PATH", default_value = "/run/csi/csi.sock", value_parser = config::socket_path)]
    endpoint: PathBuf,
    #[command(flatten)]
    flags: super::Flags<config::Volumes>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.flags.load().await?;
    super::begin(&config.process);
    telemetry::write_logs_in_background().context("cannot start the log")?;
    let told_to_stop = super::told_to_stop()?;
    let arm = Arm::new(&config.account)?;
    let cluster_uid = match Cluster::connect(cluster::Options::default()).await? {
        Some(cluster) => cluster.uid().await.context("cannot identify the cluster")?,
        None => None,
    };

    let endpoint = args.endpoint.display();
    let listener = socket::create_parent(&args.endpoint)
        .and_then(|()| socket::bind(&args.endpoint))
        .with_context(|| format!("cannot listen on {endpoint}; check --endpoint"))?;
    info!(%endpoint, version = env!("CARGO_PKG_VERSION"), "serving volumes");

    let (login, group) = (config.account.login.clone(), config.disk_group.clone());
    let check = async {
        preflight::controller(&arm, &login, &group).await.log(None);
        std::future::pending().await
    };
    tokio::select! {
        outcome = csi::serve_controller(listener, arm.clone(), config, cluster_uid) => {
            outcome.context("the socket failed")?;
        }
        () = check => {}
        () = told_to_stop => info!("exiting"),
    }
    Ok(ExitCode::SUCCESS)
}
