//! `check`: the daemon's preflight by itself, and where each setting came from.

use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use serde_json::json;

use super::Flags;
use super::output::{self, Format, Output, Table};
use crate::azure::Azure;
use crate::azure::preflight::{self, Check, Report, Verdict};
use crate::config::{self, HIDDEN, Origin, Source};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure check
  peerpod-azure check --cloud-config azure.json --imageid /CommunityGalleries/G/Images/I/Versions/V
  peerpod-azure check --output json | jq '.checks[] | select(.verdict != \"pass\")'")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags<config::Check>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (config::Check(config), origins) = args.flags.load_with_origins()?;
    super::begin(&config.process);
    let report = preflight::run(&Azure::new(config.azure)?).await;
    let passed = report.count(Verdict::Failure) == 0;
    match args.output.format {
        Format::Table => {
            print_settings(&origins)?;
            print_checks(&report)?;
        }
        Format::Json => {
            let settings = origins.iter().map(|origin| {
                let source = origin.source.to_string();
                json!({"name": origin.name, "value": value(origin), "source": source})
            });
            let settings: Vec<_> = settings.collect();
            output::print_json(
                &json!({"passed": passed, "checks": report.checks, "settings": settings}),
            )?;
        }
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn value(origin: &Origin) -> &str {
    origin.value.as_deref().unwrap_or(HIDDEN)
}

fn print_settings(origins: &[Origin]) -> std::io::Result<()> {
    let mut table = Table::new(&["SETTING", "FROM", "VALUE"]);
    for origin in origins.iter().filter(|origin| origin.source != Source::Default) {
        let source = match origin.source {
            Source::Variable(name) if name == origin.name => "environment".into(),
            source => source.to_string(),
        };
        table.row([&origin.name, &source, value(origin)]);
    }
    table.print()?;
    output::print("\n")
}

fn print_checks(report: &Report) -> std::io::Result<()> {
    let plain = Style::new();
    let mut table = Table::new(&["RESULT", "CHECK", "DETAIL"]);
    for Check { name, finding } in &report.checks {
        let (colour, verdict) = match finding.verdict {
            Verdict::Pass => (AnsiColor::Green, "pass"),
            Verdict::Warning => (AnsiColor::Yellow, "warning"),
            Verdict::Failure => (AnsiColor::Red, "failure"),
            Verdict::CouldNotCheck => (AnsiColor::Cyan, "could not check"),
        };
        table.styled_row([(colour.on_default(), verdict), (plain, name), (plain, &finding.detail)]);
        if let Some(fix) = &finding.fix {
            table.row(["", "", &format!("fix: {fix}")]);
        }
    }
    table.print()?;
    output::print(&format!(
        "\n{} passed, {} warned, {} failed, {} could not be checked\n",
        report.count(Verdict::Pass),
        report.count(Verdict::Warning),
        report.count(Verdict::Failure),
        report.count(Verdict::CouldNotCheck),
    ))
}
