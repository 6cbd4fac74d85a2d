//! Merges Docker's two credential formats into the one that the guest reads.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

use super::registry_key::{
    HUB_KEY, guests_keys, host, is_on_the_hub, kubelet_matches, normalise, repository,
    suits_the_guest,
};
use crate::secret::Secret;

/// More than would ever fit in a guest. It bounds the work that one pod can cause.
const MOST_REGISTRIES: usize = 256;
/// In all of a pod's Secrets together. Each is compared with each image.
const MOST_LOGINS: usize = 1024;
/// No image's name is this long, so no such key can match one.
const LONGEST_NAME: usize = 512;

/// What is wrong with a Secret. It never quotes one, and so drops the parser's own message.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("has neither .dockerconfigjson nor .dockercfg, and was left out")]
    WrongKind,
    #[error("is not a Docker configuration in JSON, and was left out")]
    Malformed,
    #[error("names more than {MOST_REGISTRIES} registries, and was left out")]
    TooLarge,
    #[error("would bring the pod's registries to more than {MOST_LOGINS}, and was left out")]
    TooMany,
    #[error("has a registry whose name is over {LONGEST_NAME} bytes, and was left out")]
    NameTooLong,
    #[error("has no valid auth, nor a username and password, for these, which were left out: {}", .0.join(", "))]
    NoLogin(Vec<String>),
}

/// The logins of a pod's Secrets, in the order of their reading.
#[derive(Default)]
pub struct Credentials(Vec<Login>);

struct Login {
    key: String,
    /// The base64 of `user:password`.
    auth: Secret,
    /// The name of its Secret.
    secret: String,
}

/// The guest's `auth.json`, unless it would be empty, and what the pod's owner should know.
#[derive(Debug, Default)]
pub struct Resolved {
    pub auth_json: Option<Secret>,
    /// The hosts that did not fit.
    pub left_out: Vec<String>,
    pub conflicts: BTreeSet<Conflict>,
}

/// Kubelet would try both logins, and the guest tries one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error(
    "the pull secrets {used} and {unused} have different logins for {host}. The pod's VM tries only \
     that of {used}; remove the one that is wrong"
)]
pub struct Conflict {
    host: String,
    used: String,
    unused: String,
}

impl Credentials {
    /// Adds what is usable in a Secret's data.
    pub fn add(
        &mut self,
        secret: &str,
        data: &BTreeMap<String, ByteString>,
    ) -> Result<(), Problem> {
        let (registries, mut unusable) = (registries(data)?, Vec::new());
        if self.0.len() + registries.len() > MOST_LOGINS {
            return Err(Problem::TooMany);
        }
        if registries.keys().any(|key| normalise(key).len() > LONGEST_NAME) {
            return Err(Problem::NameTooLong);
        }
        for (key, entry) in registries {
            let key = normalise(&key);
            match login(&entry) {
                Some(auth) => self.0.push(Login { key, auth, secret: secret.to_owned() }),
                None => unusable.push(host(&key).to_owned()),
            }
        }
        if unusable.is_empty() { Ok(()) } else { Err(Problem::NoLogin(unusable)) }
    }

    /// Gives each of `images` the best login that kubelet would try, under a key that the guest
    /// will find. No other login goes with them.
    pub fn resolve(&self, images: &[String], max_bytes: usize) -> Resolved {
        let general = self.0.iter().filter(|login| suits_the_guest(&login.key));
        let mut entries: BTreeMap<&str, &Secret> = general.map(|it| (&*it.key, &it.auth)).collect();
        let (mut needed, mut conflicts) = (BTreeSet::new(), BTreeSet::new());

        // In order, so that a repository's key is in place before those below it are looked up.
        let repositories = images.iter().map(|image| repository(image));
        let repositories = BTreeSet::from_iter(repositories.filter(|it| it.len() <= LONGEST_NAME));
        for repository in repositories.iter().take(MOST_REGISTRIES) {
            let candidates = self.candidates(repository);
            let Some((chosen, others)) = candidates.split_last() else { continue };
            let found = guests_keys(repository).find_map(|key| entries.get_key_value(key));
            let key =
                found.filter(|(_, auth)| ***auth == chosen.auth).map_or(&**repository, |it| it.0);
            entries.insert(key, &chosen.auth);
            needed.insert(key);

            let is_rival =
                |other: &&&Login| other.secret != chosen.secret && other.auth != chosen.auth;
            conflicts.extend(others.iter().rfind(is_rival).map(|rival| Conflict {
                host: host(repository).to_owned(),
                used: chosen.secret.clone(),
                unused: rival.secret.clone(),
            }));
        }

        entries.retain(|key, _| needed.contains(key));
        Resolved { conflicts, ..write(entries, max_bytes) }
    }

    /// The logins that kubelet would try, the best last. Of two under one key that is the later.
    fn candidates(&self, repository: &str) -> Vec<&Login> {
        let mut found =
            Vec::from_iter(self.0.iter().filter(|it| kubelet_matches(&it.key, repository)));
        if found.is_empty() && is_on_the_hub(repository) {
            found.extend(self.0.iter().filter(|it| it.key == HUB_KEY));
        }
        found.sort_by_key(|login| &login.key);
        found
    }
}

/// As many entries as fit, in order.
fn write(entries: BTreeMap<&str, &Secret>, max_bytes: usize) -> Resolved {
    let (mut auths, mut left_out) = (Map::new(), Vec::new());
    // Each entry brings a comma, and the first needs none.
    let mut length = r#"{"auths":{}}"#.len() - 1;
    for (key, auth) in entries {
        let entry = json!({"auth": auth.expose()});
        let more = format!("{}:{entry},", json!(key)).len();
        if length + more > max_bytes {
            left_out.push(host(key).to_owned());
        } else {
            length += more;
            auths.insert(key.to_owned(), entry);
        }
    }
    let auth_json = (!auths.is_empty()).then(|| json!({"auths": auths}).to_string().into());
    Resolved { auth_json, left_out, ..Resolved::default() }
}

/// Kubelet is written in Go, whose JSON ignores the case of names.
fn member<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut members = object.as_object()?.iter();
    members.rfind(|(its, _)| its.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn registries(data: &BTreeMap<String, ByteString>) -> Result<Map<String, Value>, Problem> {
    let (ByteString(text), is_wrapped) = [(".dockerconfigjson", true), (".dockercfg", false)]
        .into_iter()
        .find_map(|(key, is_wrapped)| Some((data.get(key)?, is_wrapped)))
        .ok_or(Problem::WrongKind)?;
    let document: Value = serde_json::from_slice(text).map_err(|_| Problem::Malformed)?;
    match if is_wrapped { member(&document, "auths") } else { Some(&document) } {
        Some(Value::Object(all)) if all.len() > MOST_REGISTRIES => Err(Problem::TooLarge),
        Some(Value::Object(registries)) => Ok(registries.clone()),
        _ => Err(Problem::Malformed),
    }
}

/// `auth` is decoded and encoded again, so that the guest is handed only what it can decode.
fn login(entry: &Value) -> Option<Secret> {
    let field = |name: &str| member(entry, name)?.as_str().filter(|text| !text.is_empty());
    let pair = match field("auth") {
        Some(auth) => {
            let digits = auth.replace(['\r', '\n', '='], "");
            STANDARD_NO_PAD.decode(digits).ok()?
        }
        None => format!("{}:{}", field("username")?, field("password")?).into_bytes(),
    };
    pair.contains(&b':').then(|| STANDARD.encode(pair).into())
}

#[cfg(test)]
mod tests;
