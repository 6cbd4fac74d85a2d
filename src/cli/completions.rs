//! `completions`: the script that teaches a shell our commands and flags.

use std::io::Write;
use std::process::ExitCode;

use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(peerpod-azure completions bash)
  peerpod-azure completions fish > ~/.config/fish/completions/peerpod-azure.fish")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args, mut cli: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics when it cannot write, so it gets a buffer and not a pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "peerpod-azure", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
