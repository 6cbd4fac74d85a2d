//! `check`: the daemon's preflight by itself, and where each setting came from.

use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use super::Flags;
use super::output::{self, Format, Output, Table};
use crate::azure::preflight::{self, Check, Report, Verdict};
use crate::config::{self, HIDDEN, Origin, Source};
use crate::profile::{ANNOTATION, Profile, Profiles};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  peerpod-azure check
  peerpod-azure check --cloud-config azure.json --imageid /CommunityGalleries/G/Images/I/Versions/V
  peerpod-azure check --output json | jq '.checks[] | select(.verdict != \"pass\")'")]
pub struct Args {
    /// Only the profiles that a pod of this namespace may get
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags<config::Check>,
}

/// One profile's part of the output.
struct Section<'a> {
    profile: &'a Profile,
    origins: &'a [Origin],
    report: Report,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::warn_of_misspelt_settings();
    let (config::Check(config), origins) = args.flags.load_with_origins().await?;
    super::begin(&config.process);
    let (named, mut all_origins): (_, Vec<_>) =
        config.profiles.into_iter().map(|it| (it.options, it.origins)).unzip();
    all_origins.insert(0, origins);
    let profiles = Profiles::new(config.default_profile, named)?;
    for warning in profiles.warnings() {
        output::note(&format!("warning: {warning}"));
    }

    let namespace = args.namespace.as_deref().map(config::clean);
    let matching = namespace.map(|namespace| profiles.of(namespace));
    let is_shown =
        |name| matching.as_ref().is_none_or(|all| all.iter().any(|it| it.name() == name));
    let shown =
        Vec::from_iter(profiles.all().zip(&all_origins).filter(|(it, _)| is_shown(it.name())));
    let reports = preflight::run(&Vec::from_iter(shown.iter().map(|(it, _)| &it.azure))).await;
    let sections = shown.into_iter().zip(reports);
    let sections = Vec::from_iter(sections.map(|((profile, origins), report)| Section {
        profile,
        origins,
        report,
    }));

    let passed = sections.iter().all(Section::has_passed);
    match args.output.format {
        Format::Table => print_sections(&sections, namespace)?,
        Format::Json => {
            let mut document = sections.first().map(Section::json).unwrap_or_default();
            document["passed"] = passed.into();
            document["profiles"] = sections.iter().map(Section::json).collect();
            output::print_json(&document)?;
        }
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Section<'_> {
    fn has_passed(&self) -> bool {
        self.report.count(Verdict::Failure) == 0
    }

    fn json(&self) -> Value {
        let setting = |origin: &Origin| {
            let source = origin.source.to_string();
            json!({"name": origin.name, "value": value(origin), "source": source})
        };
        json!({
            "profile": self.profile.name(),
            "namespaces": self.profile.options.namespaces,
            "passed": self.has_passed(),
            "checks": self.report.checks,
            "settings": Value::from_iter(self.origins.iter().map(setting)),
        })
    }
}

fn print_sections(sections: &[Section], namespace: Option<&str>) -> std::io::Result<()> {
    for (index, Section { profile, origins, report }) in sections.iter().enumerate() {
        let (name, patterns) = (profile.name(), profile.options.namespaces.join(", "));
        let name = match profile.options.allows_pods {
            true => name.to_owned(),
            false => format!("{name}, which refuses peer pods (PEERPODS_ALLOWED=false)"),
        };
        output::print(&match (index, namespace) {
            (0, None) => String::new(),
            (0, Some(namespace)) => format!("A pod in {namespace:?} gets the profile {name}\n\n"),
            (_, Some(_)) => {
                format!("\nBy its annotation {ANNOTATION} it may choose the profile {name}\n\n")
            }
            (_, None) => format!("\nProfile {name}, for the namespaces [{patterns}]\n\n"),
        })?;
        // The daemon's own settings are not repeated under each profile.
        let is_shown = |origin: &&Origin| match (index, namespace) {
            (1.., None) => origin.source == Source::Profile,
            _ => origin.source != Source::Default,
        };
        print_settings(origins.iter().filter(is_shown))?;
        print_checks(report)?;
    }
    Ok(())
}

fn value(origin: &Origin) -> &str {
    origin.value.as_deref().unwrap_or(HIDDEN)
}

fn print_settings<'a>(origins: impl Iterator<Item = &'a Origin>) -> std::io::Result<()> {
    let mut table = Table::new(&["SETTING", "FROM", "VALUE"]);
    for origin in origins {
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
