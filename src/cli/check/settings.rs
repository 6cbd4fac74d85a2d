//! The preflight of each profile, and where each setting came from.

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use crate::azure::preflight::{self, Check, Report, Verdict};
use crate::cli::output::{self, Table};
use crate::config::{HIDDEN, Origin, Source};
use crate::profile::{ANNOTATION, Profile, Profiles};

/// One profile's part of the output.
pub struct Section<'a> {
    profile: &'a Profile,
    origins: &'a [Origin],
    report: Report,
}

/// `origins` has those of each profile, in order.
pub async fn check<'a>(
    profiles: &'a Profiles,
    origins: &'a [Vec<Origin>],
    namespace: Option<&str>,
) -> Vec<Section<'a>> {
    let matching = namespace.map(|namespace| profiles.of(namespace));
    let is_shown =
        |name| matching.as_ref().is_none_or(|all| all.iter().any(|it| it.name() == name));
    let shown = Vec::from_iter(profiles.all().zip(origins).filter(|(it, _)| is_shown(it.name())));
    let reports = preflight::run(&Vec::from_iter(shown.iter().map(|(it, _)| &it.azure))).await;
    let sections = shown.into_iter().zip(reports);
    sections.map(|((profile, origins), report)| Section { profile, origins, report }).collect()
}

impl Section<'_> {
    pub fn has_passed(&self) -> bool {
        self.report.count(Verdict::Failure) == 0
    }

    pub fn json(&self) -> Value {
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

pub fn print(sections: &[Section], namespace: Option<&str>) -> std::io::Result<()> {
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

pub fn print_checks(report: &Report) -> std::io::Result<()> {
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
