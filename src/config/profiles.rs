//! Profiles. Each is the daemon's own settings, read again with the profile's laid over them.

use std::collections::{HashMap, HashSet};

use super::account::Runner;
use super::ignored::nearest_setting;
use super::profiles_file::{self, Node};
use super::reader::{Origin, Reader, Source, read_file};
use super::setting::{Kind, Scope, Setting, settings};
use super::table::*;
use super::text::{self, Parsed};
use super::{node, vms};
use crate::azure::tag_name;
use crate::guest;
use crate::pod::{Code, Effect};
use crate::printable::shorten;
use crate::profile::{DEFAULT, Options};

const MAX_PROFILES: usize = 1000;
const MAX_WARM_VMS: u16 = 500;

/// A profile of the file, and where each of its settings came from.
#[derive(Debug)]
pub struct Named {
    pub options: Options,
    pub origins: Vec<Origin>,
}

/// The settings that `r` has, as the default profile.
pub fn own(r: &mut Reader, runner: Runner) -> Option<Options> {
    let azure = vms::azure(r, runner);
    let tag_labels = r.list(&TAGS_FROM_LABELS, label);
    let room = text::MAX_TAGS.saturating_sub(azure.as_ref().map_or(0, |it| it.tags.len()));
    if tag_labels.len() > room {
        r.reject(
            &TAGS_FROM_LABELS,
            format!("at most {room} labels, which is the room that TAGS leaves"),
        );
    }
    let mut tags = HashSet::new();
    if !tag_labels.iter().all(|label| tags.insert(tag_name(label).to_lowercase())) {
        let expected = "labels that differ as tags, in which case does not count and / is _";
        r.reject(&TAGS_FROM_LABELS, expected);
    }
    let guest = node::guest(r);
    let (warm_vms, warm_vms_max) = warm_vms(r, &guest);
    Some(Options {
        name: DEFAULT.to_owned(),
        namespaces: Vec::new(),
        warm_vms,
        warm_vms_max,
        warm_images: r.list(&WARM_IMAGES, container_image),
        warm_idle: r.value(&WARM_IDLE, text::duration),
        erase_user_data: r.switch(&ERASE_USER_DATA),
        guest,
        forwarder_port: r.value(&FORWARDER_PORT, node::port),
        proxy_timeout: r.value(&PROXY_TIMEOUT, node::some_time),
        allows_pods: r.switch(&PODS_ALLOWED),
        allows_pod_initdata: r.switch(&ALLOW_POD_INITDATA),
        requires_vm_resource: r.switch(&REQUIRE_VM_RESOURCE),
        allowed_differences: r.list(&ALLOW_DIFFERENCES, allowable_code),
        tag_labels,
        azure: azure?,
    })
}

/// The least and the most.
fn warm_vms(r: &mut Reader, guest: &guest::Options) -> (usize, usize) {
    let count = |text: &str| text::integer(text, 0..=MAX_WARM_VMS);
    let least: u16 = r.value(&WARM_VMS, count);
    let most = r.optional(&WARM_VMS_MAX, count).unwrap_or(least);
    let setting = if least > 0 { &WARM_VMS } else { &WARM_VMS_MAX };
    if most < least {
        r.reject(&WARM_VMS_MAX, format!("at least WARM_VMS, which is {least}"));
    } else if most > 0 && !guest.tls.identifies_vms() {
        // Azure gives an evicted VM's address to the next, which may be another pod's.
        r.reject(
            setting,
            "0 with CACERT_FILE, TLS_SKIP_VERIFY or --disable-tls, since nothing then tells a warm \
             VM from another at its address",
        );
    } else if most > 0 && guest.external_network {
        r.reject(setting, "0 with EXTERNAL_NETWORK_VIA_PODVM, whose routes are made only at boot");
    }
    (least.into(), most.into())
}

fn container_image(text: &str) -> Result<String, &'static str> {
    let image = text::name(text, "-_./:@", 512).filter(|_| !text.contains("://"));
    image.ok_or("images as a pod names them, such as example.azurecr.io/shop/app:1")
}

fn allowable_code(text: &str) -> Parsed<Code> {
    let allowable = Code::ALL.iter().filter(|code| code.effect() == Effect::RefusesByDefault);
    text::choice(text, &Vec::from_iter(allowable.map(|&code| (code.name(), code))))
}

fn label(text: &str) -> Result<String, &'static str> {
    let label =
        text::name(text, "-_./", 317).ok_or("labels' names, such as app.kubernetes.io/name")?;
    let is_ours = tag_name(&label).to_ascii_lowercase().starts_with("peerpod-");
    (!is_ours)
        .then_some(label)
        .ok_or("no name that begins with peerpod-, as the daemon's own tags do")
}

/// The profiles of `PROFILES_FILE`. Read the daemon's own settings first: their problems are not
/// repeated for each profile.
pub fn from_file(r: &mut Reader, runner: Runner) -> Vec<Named> {
    let parse = |text: &str| entries(profiles_file::parse(text)?);
    let installed = r.installed_profiles().filter(|_| r.source(&PROFILES_FILE).is_none());
    let is_installed = installed.is_some();
    let entries = match installed {
        Some(text) => r
            .parse(&PROFILES_FILE, "peerpod-azure-profiles", Source::Cluster, |_| parse(&text))
            .unwrap_or_default(),
        None => r.value(&PROFILES_FILE, |path| parse(&read_file(path)?)),
    };
    let mut names = HashSet::new();
    let mut profiles = Vec::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let Entry { name, namespaces, settings: mut values, mut problems } = Entry::read(entry);
        // Those files are the node's.
        for setting in settings(ALL).filter(|it| is_installed && it.kind == Kind::Path) {
            values.remove(&setting.name());
        }
        let subject = name.clone().unwrap_or_else(|| format!("number {}", index + 1));
        if !names.insert(subject.to_ascii_lowercase()) {
            problems.push("its name is repeated: expected a name of its own".to_owned());
        }
        let mut overlaid = r.overlaid(values);
        let options = own(&mut overlaid, runner);
        let (origins, its_own) = overlaid.into_findings_beyond(r);
        for problem in problems.into_iter().chain(its_own) {
            r.problem(format!("profile {subject}: {problem}"));
        }
        let options =
            options.zip(name).map(|(options, name)| Options { name, namespaces, ..options });
        profiles.extend(options.map(|options| Named { options, origins }));
    }
    profiles
}

fn entries(file: Node) -> Parsed<Vec<Node>> {
    let expected = "one key, profiles, that holds a list";
    let profiles = match file {
        Node::Map(members) => {
            if let Some((key, _)) = members.iter().find(|(key, _)| key != "profiles") {
                return Err(format!("{expected}, and not the key {:?}", shorten(key, 80)));
            }
            members.into_iter().next().map_or(Node::List(Vec::new()), |(_, list)| list)
        }
        Node::List(list) if !list.is_empty() => return Err(expected.to_owned()),
        other => other,
    };
    match profiles {
        Node::List(list) if list.len() > MAX_PROFILES => {
            Err(format!("at most {MAX_PROFILES} profiles"))
        }
        Node::List(list) => Ok(list),
        Node::Text(text) if text.is_empty() => Ok(Vec::new()),
        _ => Err(expected.to_owned()),
    }
}

/// One item of the file's list.
#[derive(Default)]
struct Entry {
    name: Option<String>,
    namespaces: Vec<String>,
    /// By each setting's own name.
    settings: HashMap<String, String>,
    problems: Vec<String>,
}

impl Entry {
    fn read(node: Node) -> Self {
        let mut entry = Self::default();
        let members = match node {
            Node::Map(members) => members,
            _ => Vec::new(),
        };
        if !members.iter().any(|(key, _)| key == "name") {
            entry
                .problems
                .push("it has no name: expected the keys name, namespaces and settings".to_owned());
        }
        for (key, value) in members {
            let outcome = entry.set(&key, value);
            entry.note(&key, outcome);
        }
        entry
    }

    fn set(&mut self, key: &str, value: Node) -> Parsed<()> {
        match (key, value) {
            ("name", Node::Text(name)) => self.name = Some(self::name(&name)?),
            ("namespaces", list @ (Node::Text(_) | Node::List(_))) => {
                self.namespaces =
                    text::items(&flatten(list)?).map(pattern).collect::<Parsed<_>>()?;
            }
            ("settings", Node::Text(nothing)) if nothing.is_empty() => {}
            ("settings", Node::Map(settings)) => {
                for (key, value) in settings {
                    let outcome = self.add_setting(&key, value);
                    self.note(&key, outcome);
                }
            }
            ("name", _) => return Err("a single value".into()),
            ("namespaces", _) => return Err("a list".into()),
            ("settings", _) => return Err("a mapping from settings' names to their values".into()),
            _ => return Err("one of the keys name, namespaces and settings".into()),
        }
        Ok(())
    }

    fn add_setting(&mut self, key: &str, value: Node) -> Parsed<()> {
        let is_named =
            |it: &&Setting| it.variables.iter().any(|name| name.eq_ignore_ascii_case(key.trim()));
        let setting = settings(ALL).find(is_named).ok_or_else(|| {
            let hint = nearest_setting(key).map(|right| format!("; did you mean {right}?"));
            format!("the name of a setting{}", hint.unwrap_or_default())
        })?;
        if setting.scope != Scope::Profile {
            return Err(
                "it in the daemon's own settings, since it is the same for every pod".into()
            );
        }
        match self.settings.insert(setting.name(), flatten(value)?) {
            Some(_) => Err(format!("{} only once", setting.name())),
            None => Ok(()),
        }
    }

    fn note(&mut self, key: &str, outcome: Parsed<()>) {
        let key = shorten(key, 80);
        self.problems.extend(outcome.err().map(|expected| format!("{key:?}: expected {expected}")));
    }
}

fn name(text: &str) -> Parsed<String> {
    let name =
        text::name(text::clean(text), "-_.", 63).filter(|name| !name.eq_ignore_ascii_case(DEFAULT));
    name.ok_or_else(|| format!("up to 63 letters, digits and hyphens, other than {DEFAULT}"))
}

fn pattern(text: &str) -> Parsed<String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-*".contains(c);
    let is_valid = text.len() <= 64 && text.chars().all(is_allowed);
    is_valid.then(|| text.to_owned()).ok_or_else(|| {
        format!(
            "namespaces' names in lower case, with * for any text, and not {:?}",
            shorten(text, 80)
        )
    })
}

/// A value as it would be written in a variable.
fn flatten(node: Node) -> Parsed<String> {
    let item = |node| match node {
        Node::Text(text) if !text.trim().contains([',', '\n']) => Ok(text),
        _ => Parsed::Err("items that are single values, with no comma or line break".into()),
    };
    let items: Parsed<Vec<_>> = match node {
        Node::Text(text) => return Ok(text),
        Node::List(items) => items.into_iter().map(item).collect(),
        Node::Map(pairs) => {
            let pair = |(name, value): (String, Node)| {
                Ok(format!("{}={}", item(Node::Text(name))?, item(value)?))
            };
            pairs.into_iter().map(pair).collect()
        }
    };
    Ok(items?.join(","))
}
