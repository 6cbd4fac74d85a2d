//! `image import`: a pod VM image's file, into a gallery of one's own.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;

use super::{Flags, Usage, output};
use crate::azure::Arm;
use crate::azure::import::{self, Import, Source, Target};
use crate::config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put a raw or VHD image into a gallery of your own, and print its AZURE_IMAGE_ID
    Import(Args),
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure image import podvm.raw --resourcegroup images --region westeurope
  peerpod-azure image import podvm.vhd --from-cluster --image-version 0.22.1

If it is interrupted, run it again: it goes on where it was.")]
pub struct Args {
    /// A raw disk image, or a fixed VHD
    file: PathBuf,
    /// The gallery, which is made if need be [default: peerpod_REGION]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| name(text, "_."))]
    gallery: Option<String>,
    /// The image's name in the gallery
    #[arg(long, default_value = "podvm", value_parser = |text: &str| name(text, "_.-"))]
    name: String,
    /// The version to make [default: the next major one]
    #[arg(long, value_name = "X.Y.Z", value_parser = version)]
    image_version: Option<String>,
    #[command(flatten)]
    flags: Flags<config::Images>,
}

fn name(text: &str, punctuation: &str) -> Result<String, String> {
    let (name, is_plain) = (config::clean(text), |c: char| c.is_ascii_alphanumeric());
    let fits = name.len() <= 80
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || punctuation.contains(c));
    let expected = || format!("expected up to 80 letters and digits, with {punctuation:?} between");
    fits.then(|| name.to_owned()).ok_or_else(expected)
}

fn version(text: &str) -> Result<String, &'static str> {
    let parts = config::clean(text).trim_start_matches('v').split('.');
    let numbers = parts.map(|part| part.parse::<i32>().ok().filter(|number| *number >= 0));
    match Vec::from_iter(numbers)[..] {
        [Some(major), Some(minor), Some(patch)] => Ok(format!("{major}.{minor}.{patch}")),
        _ => Err("expected three whole numbers, such as 1.0.0"),
    }
}

pub async fn run(Command::Import(args): Command) -> anyhow::Result<ExitCode> {
    let file = args.file.display();
    let source = Source::open(&args.file).map_err(|why| Usage(format!("{file} {why}")))?;
    let config = args.flags.load().await?;
    super::begin(&config.process);
    let arm = Arm::new(&config.account)?;
    let target = Target {
        gallery: args.gallery.unwrap_or_else(|| format!("peerpod_{}", config.region)),
        name: args.name,
        version: args.image_version,
        group: config.resource_group,
        region: config.region,
        tags: config.tags,
    };

    output::note(&format!("Reading {file}"));
    let import = Import::new(&arm, &target, source, &output::note)?;
    let id = import.run().await.map_err(|error| match error {
        import::Error::Conflict(_) => error.into(),
        _ => anyhow!(
            "{error}\nRun the same command again to go on. Until then a disk and an image named {} \
             may be on the bill, in {}",
            import.scratch_name(),
            target.group.name()
        ),
    })?;
    output::print(&format!("AZURE_IMAGE_ID={id}\n"))?;
    Ok(ExitCode::SUCCESS)
}
