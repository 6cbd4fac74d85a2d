//! The arguments of `check`, and which of its parts they ask for.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::{pods, settings, volumes};
use crate::cli::flags::Flags;
use crate::cli::output::{self, Format, Output};
use crate::config;
use crate::profile::Profiles;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure check
  peerpod-azure check --cloud-config azure.json --imageid /CommunityGalleries/G/Images/I/Versions/V
  peerpod-azure check --output json | jq '.checks[] | select(.verdict != \"pass\")'
  helm template shop ./chart | peerpod-azure check --from-cluster --pod -")]
pub struct Args {
    /// Only the profiles and pods of this namespace; with --pod, that of objects which name none
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Say which size each workload of this manifest would get, or why it would be refused; - is
    /// standard input
    #[arg(long, value_name = "FILE")]
    pod: Option<PathBuf>,
    /// Only the login and the role that `csi-controller` needs; run it in the controller's pod
    #[arg(long, conflicts_with_all = ["namespace", "pod"])]
    volumes: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags<config::Check>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    crate::cli::warn_of_ignored_settings();
    if args.volumes {
        let config: config::Volumes = args.flags.for_config().load().await?;
        crate::cli::begin(&config.process);
        let passed = volumes::check(&config, args.output.format).await?;
        return Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let (config::Check(config), origins) = args.flags.load_with_origins().await?;
    crate::cli::begin(&config.process);
    let (named, mut all_origins): (_, Vec<_>) =
        config.profiles.into_iter().map(|it| (it.options, it.origins)).unzip();
    all_origins.insert(0, origins);
    let profiles = Profiles::new(config.default_profile, named)?;
    for warning in profiles.warnings() {
        output::note(&format!("warning: {warning}"));
    }
    let namespace = args.namespace.as_deref().map(config::clean);
    let cluster = match args.flags.from_cluster {
        true => Some(args.flags.kubeconfig.cluster().await?),
        false => None,
    };

    let passed = if let Some(file) = &args.pod {
        let verdicts = pods::of_file(file, &profiles, cluster.as_ref(), namespace).await?;
        let passed = verdicts.iter().all(pods::Verdict::passes);
        match args.output.format {
            Format::Table => pods::print(&verdicts)?,
            Format::Json => output::print_json(&json!({"passed": passed, "workloads": verdicts}))?,
        }
        passed
    } else {
        let sections = settings::check(&profiles, &all_origins, namespace).await;
        let outcome = match &cluster {
            Some(cluster) => Some(pods::refused_in(cluster, &profiles, namespace).await),
            None => None,
        };
        // Unlike a failed preflight, an upgrade under unchecked pods can lose their data.
        let passed = sections.iter().all(settings::Section::has_passed)
            && outcome.as_ref().is_none_or(|it| it.as_ref().is_ok_and(Vec::is_empty));
        let refused = outcome.transpose().unwrap_or_else(|error| {
            output::note(&format!(
                "error: cannot check the running pods: {error:#}; --namespace checks those of one namespace"
            ));
            None
        });
        match args.output.format {
            Format::Table => {
                settings::print(&sections, namespace)?;
                refused.iter().try_for_each(|refused| pods::print_refused(refused))?;
            }
            Format::Json => {
                let mut document =
                    sections.first().map(settings::Section::json).unwrap_or_default();
                document["passed"] = passed.into();
                document["profiles"] = sections.iter().map(settings::Section::json).collect();
                document["refused_pods"] = json!(refused);
                output::print_json(&document)?;
            }
        }
        passed
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
