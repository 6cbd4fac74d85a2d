//! `selftest`: one real VM's life with today's settings, or one real pod's, or one real volume's.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

use super::steps::Steps;
use super::{Flags, Usage, output};
use crate::profile::{DEFAULT, Profiles};
use crate::selftest::{Selftest, pod, volume};
use crate::vms::ClusterId;
use crate::{cluster, config};

const BUSYBOX: &str = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure selftest --pod
  peerpod-azure selftest --volume
  kubectl -n peerpod-azure exec ds/peerpod-azure -- peerpod-azure selftest --yes
  peerpod-azure selftest --from-cluster --profile payments
  peerpod-azure simulate -- peerpod-azure selftest --yes

With --pod or --volume it needs only a kubeconfig. Without, it dials the VM, so run it inside the virtual network.")]
pub struct Args {
    /// Use this profile's settings
    #[arg(long, value_name = "NAME", default_value = DEFAULT)]
    profile: String,
    /// Run a real pod through kubelet, Kata and a VM, and name the layer that fails
    #[arg(long, group = "in_cluster")]
    pod: bool,
    /// Write to a new volume in one pod, grow it, and read it in the next
    #[arg(long, group = "in_cluster")]
    volume: bool,
    /// That volume's StorageClass
    #[arg(long, value_name = "NAME", requires = "volume", default_value = "peerpod-disk")]
    storage_class: String,
    /// The pod's namespace, if not the context's
    #[arg(long, value_name = "NAME", requires = "in_cluster")]
    namespace: Option<String>,
    /// The pod's image: a busybox that needs no login
    #[arg(long, value_name = "IMAGE", requires = "in_cluster", default_value = BUSYBOX)]
    image: String,
    /// Do not ask before making the VM
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    flags: Flags<config::Check>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if args.pod || args.volume {
        return run_in_cluster(&args).await;
    }
    super::warn_of_ignored_settings();
    let config::Check(config) = args.flags.load().await?;
    super::begin(&config.process);
    let named = config.profiles.into_iter().map(|profile| profile.options);
    let profiles = Profiles::new(config.default_profile, named.collect())?;
    let name = config::clean(&args.profile);
    let Some(profile) = profiles.all().find(|it| it.name().eq_ignore_ascii_case(name)) else {
        let names = Vec::from_iter(profiles.all().map(|it| it.name())).join(", ");
        bail!(Usage(format!("there is no profile {name:?}; name one of: {names}")));
    };
    let uid = cluster_uid(&args.flags).await;
    let cluster = ClusterId { name: config.vms.cluster_name.or(uid.clone()), uid };

    let test = Selftest::new(profile, cluster, config.vms.node_name, Steps::new())?;
    let placements = test.prepare().await?;
    if let Some(first) = placements.first().filter(|_| !args.yes) {
        let group = profile.azure.options.resource_group.name();
        let question = format!("Make a VM, {first}, in {group} and pay for a few minutes of it?");
        output::confirm(&question, "no VM was made")?;
        test.progress.borrow_mut().restart();
    }

    to_its_end(async |interrupted| Ok(test.run(interrupted).await?)).await
}

async fn run_in_cluster(args: &Args) -> Result<ExitCode> {
    let cluster = args.flags.kubeconfig.cluster().await?;
    let plan = pod::Plan {
        namespace: args.namespace.as_deref().map(config::clean),
        image: config::clean(&args.image),
        profile: Some(config::clean(&args.profile)).filter(|name| *name != DEFAULT),
    };
    if !args.yes {
        let question = match args.volume {
            true => "Run two peer pods with a disk, and pay for a few minutes of those?",
            false => "Run a peer pod, and pay for a few minutes of its VM?",
        };
        output::confirm(question, "no pod was made")?;
    }
    let (class, steps) = (config::clean(&args.storage_class), &mut Steps::new());
    to_its_end(async |interrupted| match args.volume {
        true => volume::run(&cluster, &plan, class, steps, interrupted).await,
        false => pod::run(&cluster, &plan, steps, interrupted).await,
    })
    .await
}

/// Runs `test`, which is told of a first Ctrl-C so that it can clean up. A second one ends it.
async fn to_its_end(test: impl AsyncFnOnce(&CancellationToken) -> Result<()>) -> Result<ExitCode> {
    let (told_to_stop, interrupted) = (super::told_to_stop()?, CancellationToken::new());
    let stop = async {
        told_to_stop.await;
        output::note("Interrupted: deleting the VM. Ctrl-C again leaves it on the bill.");
        interrupted.cancel();
        super::told_to_stop()?.await;
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = test(&interrupted) => outcome?,
        stopped = stop => {
            stopped.context("cannot wait for the deletion")?;
            bail!("the VM may be left; see `peerpod-azure vm list`");
        }
    }
    output::note("The selftest passed.");
    Ok(ExitCode::SUCCESS)
}

/// For the VM's tags, by which a sweep finds it. A cluster that was not named is not asked.
async fn cluster_uid(flags: &Flags<config::Check>) -> Option<String> {
    if !flags.from_cluster && !flags.kubeconfig.names_context() && !cluster::is_configured() {
        return None;
    }
    let uid = async { flags.kubeconfig.cluster().await?.uid().await };
    let warn = |error| output::note(&format!("warning: no sweep will know this VM: {error}"));
    uid.await.map_err(warn).ok()?
}
