//! Finds each setting in its layers, and gathers every problem instead of stopping at the first.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::cloud_file::CloudFile;
use super::setting::{Kind, Merge, Scope, Setting};
use super::text::{self, Parsed};
use crate::cluster;

/// What is shown in place of a secret.
pub const HIDDEN: &str = "<hidden>";

/// What the process was given.
#[derive(Clone, Default)]
pub struct Input {
    /// The values of each flag, in order.
    pub flags: HashMap<&'static str, Vec<String>>,
    pub environment: HashMap<OsString, OsString>,
    /// With `--from-cluster`, what is installed there.
    pub installed: cluster::Settings,
}

/// Where a value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    File(&'static str),
    Cluster,
    Variable(&'static str),
    Flag(&'static str),
    Profile,
}

impl Source {
    pub fn is_file(self) -> bool {
        matches!(self, Self::File(_))
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File(key) => write!(f, "azure.json {key}"),
            Self::Variable(name) => write!(f, "variable {name}"),
            Self::Flag(name) => write!(f, "flag --{name}"),
            Self::Cluster => f.write_str("the cluster"),
            Self::Profile => f.write_str("profile"),
        }
    }
}

/// A value that is in force, fit to be shown.
#[derive(Clone, Debug)]
pub struct Origin {
    pub name: String,
    /// `None` for a secret.
    pub value: Option<String>,
    pub source: Source,
}

/// Everything that is wrong with the settings, a line each.
#[derive(Debug, thiserror::Error)]
#[error("bad settings:\n  {}", problems.join("\n  "))]
pub struct Invalid {
    problems: Vec<String>,
    lacks_required: bool,
}

impl Invalid {
    /// Adds `hint` if a setting is missing that is required whatever the others are.
    pub fn with_hint_for_missing(mut self, hint: &str) -> Self {
        self.problems.extend(self.lacks_required.then(|| hint.to_owned()));
        self
    }
}

/// Reads settings. A method that gives no value for a bad setting has noted the problem, so a
/// stand-in that its caller uses never gets past [`Reader::finish`].
pub struct Reader {
    input: Input,
    /// A profile's values, by the settings' names.
    overlay: HashMap<String, String>,
    pub(super) file: CloudFile,
    /// The file is broken, so a value that seems to be missing may well be in it.
    pub(super) file_unreadable: bool,
    origins: Vec<Origin>,
    refused: Vec<Setting>,
    lacks_required: bool,
    problems: Vec<String>,
}

impl Reader {
    pub fn new(input: Input) -> Self {
        Self {
            input,
            overlay: HashMap::new(),
            file: CloudFile::default(),
            file_unreadable: false,
            origins: Vec::new(),
            refused: Vec::new(),
            lacks_required: false,
            problems: Vec::new(),
        }
    }

    /// A reader of the same layers, with a profile's values on top.
    pub fn overlaid(&self, overlay: HashMap<String, String>) -> Self {
        let (file, file_unreadable) = (self.file.clone(), self.file_unreadable);
        Self { overlay, file, file_unreadable, ..Self::new(self.input.clone()) }
    }

    /// Where its values came from, and the problems that `base` does not have too.
    pub fn into_findings_beyond(mut self, base: &Self) -> (Vec<Origin>, Vec<String>) {
        self.problems.retain(|problem| !base.problems.contains(problem));
        (self.origins, self.problems)
    }

    pub fn finish<T>(self, value: Option<T>) -> Result<(T, Vec<Origin>), Invalid> {
        match value {
            Some(value) if self.problems.is_empty() => Ok((value, self.origins)),
            _ => Err(Invalid { problems: self.problems, lacks_required: self.lacks_required }),
        }
    }

    /// A setting's value, if it has one.
    pub fn optional<T, E: Display>(
        &mut self,
        setting: &Setting,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let (text, source) = self.find(setting)?;
        self.parse(setting, &text, source, parse)
    }

    /// A setting that must have a value.
    pub fn required<T, E: Display>(
        &mut self,
        setting: &Setting,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        if self.source(setting).is_none() {
            self.missing(setting, "");
        }
        self.optional(setting, parse)
    }

    /// A setting that has a default, or is empty when unset.
    pub fn value<T: Default, E: Display>(
        &mut self,
        setting: &Setting,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> T {
        self.optional(setting, parse).unwrap_or_default()
    }

    pub fn switch(&mut self, setting: &Setting) -> bool {
        self.value(setting, text::boolean)
    }

    /// The items of a list, without repeats.
    pub fn list<T: PartialEq, E: Display>(
        &mut self,
        setting: &Setting,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        self.value(setting, |list| {
            let mut items = Vec::new();
            for item in text::items(list) {
                let item = parse(item).map_err(|expected| match item == list {
                    true => expected.to_string(),
                    false => format!("{expected}, not {item:?}"),
                })?;
                if !items.contains(&item) {
                    items.push(item);
                }
            }
            Parsed::Ok(items)
        })
    }

    /// Parses text that stands for `setting`, and notes where it came from or what is wrong.
    pub fn parse<T, E: Display>(
        &mut self,
        setting: &Setting,
        text: &str,
        source: Source,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.origins.push(Origin {
            name: setting.name(),
            value: (setting.kind != Kind::Secret).then(|| text.to_owned()),
            source,
        });
        parse(text).map_err(|expected| self.refuse(setting, text, source, expected)).ok()
    }

    /// Notes a problem that shows only beside other settings, unless `setting` has one already.
    pub fn reject(&mut self, setting: &Setting, expected: impl Display) {
        match self.find(setting) {
            _ if self.refused.contains(setting) => {}
            Some((text, source)) => self.refuse(setting, &text, source, expected),
            None => self.problem(format!("{} is not set: expected {expected}", setting.name())),
        }
    }

    fn refuse(&mut self, setting: &Setting, text: &str, source: Source, expected: impl Display) {
        let subject = match source {
            Source::Variable(variable) => variable.to_owned(),
            Source::Flag(_) if setting.variables.is_empty() => setting.name(),
            Source::Profile => setting.name(),
            _ => format!("{} (from {source})", setting.name()),
        };
        let shown = match setting.kind {
            Kind::Secret => HIDDEN.into(),
            _ => quote(text),
        };
        self.refused.push(*setting);
        self.problem(format!("{subject} is {shown}: expected {expected}"));
    }

    /// Notes that `setting` has no value. `because` may say why one is needed.
    pub fn missing(&mut self, setting: &Setting, because: &str) {
        if self.file_unreadable && setting.key.is_some() {
            return;
        }
        self.lacks_required |= because.is_empty();
        let mut help = setting.help.to_owned();
        if let Some(initial) = help.get_mut(..1) {
            initial.make_ascii_lowercase();
        }
        let flag = setting.flag.map(|flag| format!(" (--{flag})"));
        let (name, flag) = (setting.name(), flag.unwrap_or_default());
        self.problem(format!("{name}{flag} is not set{because}: expected {help}"));
    }

    pub fn problem(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// The layer that sets `setting`, if any does.
    pub fn source(&mut self, setting: &Setting) -> Option<Source> {
        self.find(setting).map(|(_, source)| source)
    }

    /// A setting's text, before it is parsed.
    pub fn text(&mut self, setting: &Setting) -> Option<String> {
        self.find(setting).map(|(text, _)| text)
    }

    pub fn installed_profiles(&self) -> Option<String> {
        self.input.installed.profiles.clone()
    }

    /// A variable's text, whether or not it is a setting.
    pub fn variable(&self, name: &str) -> Option<String> {
        let value = self.input.environment.get(&OsString::from(name))?;
        present(&value.to_string_lossy())
    }

    /// The same, or else the cluster's.
    pub fn raw(&self, name: &str) -> Option<String> {
        self.variable(name).or_else(|| present(self.input.installed.variables.get(name)?))
    }

    /// A profile's value replaces the daemon's, even an empty one.
    fn find(&mut self, setting: &Setting) -> Option<(String, Source)> {
        let Some(mut text) = self.overlay.get(&setting.name()).cloned() else {
            return match setting.merge {
                Merge::VoidedBy(other) if self.overlay.contains_key(other) => None,
                _ => self.in_layers(setting),
            };
        };
        if setting.merge == Merge::AllAdd
            && let Some((daemons, _)) = self.in_layers(setting)
        {
            text = Vec::from_iter(text::items(&daemons).chain(text::items(&text))).join(",");
        }
        let default = || Some((setting.default?.to_owned(), Source::Default));
        present(&text).map(|text| (text, Source::Profile)).or_else(default)
    }

    /// A flag beats the environment, then come the cluster and `azure.json`. An empty value is unset.
    fn in_layers(&mut self, setting: &Setting) -> Option<(String, Source)> {
        let variable = self.in_environment(setting).or_else(|| self.in_cluster(setting));
        let flag = setting.flag.and_then(|flag| {
            let values = self.input.flags.get(flag)?.iter().filter_map(|v| present(v));
            let mut values: Vec<_> = values.collect();
            let flags_add = matches!(setting.merge, Merge::FlagsAdd | Merge::AllAdd);
            let text = if flags_add && !values.is_empty() {
                let lists = variable.iter().map(|(list, _)| list).chain(&values);
                let items: Vec<_> = lists.flat_map(|list| text::items(list)).collect();
                items.join(",")
            } else {
                values.pop()?
            };
            Some((text, Source::Flag(flag)))
        });
        let file = || {
            let key = setting.key?;
            Some((present(self.file.get(key)?)?, Source::File(key)))
        };
        let default = || Some((setting.default?.to_owned(), Source::Default));
        flag.or(variable).or_else(file).or_else(default)
    }

    fn in_environment(&mut self, setting: &Setting) -> Option<(String, Source)> {
        let values = setting.variables.iter();
        let values = values.filter_map(|&name| Some((name, self.variable(name)?))).collect();
        let (name, value) = self.agreed(values)?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            self.problem(format!("{name} holds bytes that are not text: expected UTF-8"));
        }
        Some((value, Source::Variable(name)))
    }

    fn in_cluster(&mut self, setting: &Setting) -> Option<(String, Source)> {
        if setting.scope == Scope::Process || setting.kind == Kind::Path {
            return None;
        }
        let installed = &self.input.installed.variables;
        let value = |&name: &&'static str| Some((name, present(installed.get(name)?)?));
        let values = setting.variables.iter().filter_map(value).collect();
        Some((self.agreed(values)?.1, Source::Cluster))
    }

    /// The first of a setting's variables that is set. The only setting with two is a resource id.
    fn agreed(&mut self, values: Vec<(&'static str, String)>) -> Option<(&'static str, String)> {
        if let [(one, first), (other, second)] = &values[..]
            && !first.trim_matches('/').eq_ignore_ascii_case(second.trim_matches('/'))
        {
            let (first, second) = (quote(first), quote(second));
            self.problem(format!(
                "{one} is {first} but {other} is {second}: expected one of them, or the same in both"
            ));
        }
        values.into_iter().next()
    }
}

fn present(text: &str) -> Option<String> {
    let text = text::clean(text);
    (!text.is_empty()).then(|| text.to_owned())
}

/// A value for a message: escaped, and cut if it is longer than any resource id.
fn quote(text: &str) -> String {
    // A key that was pasted where its file's path belongs.
    if text.contains("PRIVATE KEY") {
        return HIDDEN.into();
    }
    match text.char_indices().nth(400) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The text of a file that a setting names.
pub fn read_file(path: impl AsRef<Path>) -> Parsed<String> {
    const LARGEST: u64 = 1 << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("a file that can be read: {error}"))?;
    if bytes.len() as u64 > LARGEST {
        return Err("a file of at most 1 MiB".into());
    }
    text::decode(&bytes)
}
