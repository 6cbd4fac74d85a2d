//! Merges Docker's two credential formats into the one that the guest reads.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

use crate::secret::Secret;

/// What is wrong with a Secret. It never quotes one, and so drops the parser's own message.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("has neither .dockerconfigjson nor .dockercfg, and was left out")]
    WrongKind,
    #[error("is not a Docker configuration in JSON, and was left out")]
    Malformed,
    #[error("has no valid auth, nor a username and password, for {0}, which was left out")]
    NoLogin(String),
}

/// The base64 of `user:password`, by registry.
#[derive(Default)]
pub struct Credentials(BTreeMap<String, Secret>);

impl Credentials {
    /// Adds what is usable in a Secret's data, replacing earlier logins for the same registries.
    pub fn add(&mut self, data: &BTreeMap<String, ByteString>) -> Vec<Problem> {
        let registries = match registries(data) {
            Ok(registries) => registries,
            Err(problem) => return vec![problem],
        };
        let mut problems = Vec::new();
        for (registry, entry) in registries {
            match login(&entry) {
                Some(auth) => drop(self.0.insert(registry, auth)),
                None => problems.push(Problem::NoLogin(host(&registry).to_owned())),
            }
        }
        problems
    }

    /// The document, unless it would be empty, and the hosts that did not fit. The registries that
    /// `images` come from have first claim on the space.
    pub fn into_auth_json(
        self,
        images: &[String],
        max_bytes: usize,
    ) -> (Option<Secret>, Vec<String>) {
        let mut logins = Vec::from_iter(self.0);
        logins.sort_by_key(|(registry, _)| !images.iter().any(|image| serves(registry, image)));

        let render = |auths: &Map<String, Value>| json!({"auths": auths}).to_string();
        let mut auths = Map::new();
        let mut left_out = Vec::new();
        for (registry, auth) in logins {
            auths.insert(registry.clone(), json!({"auth": auth.expose()}));
            if render(&auths).len() > max_bytes {
                auths.remove(&registry);
                left_out.push(host(&registry).to_owned());
            }
        }
        ((!auths.is_empty()).then(|| render(&auths).into()), left_out)
    }
}

fn registries(data: &BTreeMap<String, ByteString>) -> Result<Map<String, Value>, Problem> {
    let (ByteString(text), pointer) = [(".dockerconfigjson", "/auths"), (".dockercfg", "")]
        .into_iter()
        .find_map(|(key, pointer)| Some((data.get(key)?, pointer)))
        .ok_or(Problem::WrongKind)?;
    let mut document: Value = serde_json::from_slice(text).map_err(|_| Problem::Malformed)?;
    match document.pointer_mut(pointer).map(Value::take) {
        Some(Value::Object(registries)) => Ok(registries),
        _ => Err(Problem::Malformed),
    }
}

/// `auth` is decoded and encoded again, so that the guest is handed only what it can decode.
fn login(entry: &Value) -> Option<Secret> {
    let field = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
    let pair = match field("auth") {
        Some(auth) => {
            let digits = auth.replace(['\r', '\n', '='], "");
            STANDARD_NO_PAD.decode(digits).ok()?
        }
        None => format!("{}:{}", field("username")?, field("password")?).into_bytes(),
    };
    pair.contains(&b':').then(|| STANDARD.encode(pair).into())
}

/// The host in a registry key, which may be a whole URL, password and all.
fn host(registry: &str) -> &str {
    let rest = registry.split_once("://").map_or(registry, |(_, rest)| rest);
    let rest = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest);
    rest.split_once('/').map_or(rest, |(host, _)| host)
}

fn serves(registry: &str, image: &str) -> bool {
    let source = match image.split_once('/') {
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        _ => "docker.io",
    };
    match host(registry) {
        "index.docker.io" | "registry-1.docker.io" => source == "docker.io",
        host => match host.strip_prefix('*') {
            Some(suffix) => source.ends_with(suffix),
            None => source == host,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(key: &str, text: impl ToString) -> BTreeMap<String, ByteString> {
        BTreeMap::from([(key.to_owned(), ByteString(text.to_string().into_bytes()))])
    }

    fn auths(auth_json: Option<Secret>) -> Value {
        serde_json::from_str::<Value>(auth_json.unwrap().expose()).unwrap()["auths"].take()
    }

    #[test]
    fn both_formats_merge_and_the_later_login_wins() {
        let mut credentials = Credentials::default();
        let old = json!({"a.io": {"auth": "b2xkOm9sZA=="}, "b.io": {"auth": "YjpiYg\n"}});
        let new = json!({"auths": {"a.io": {"username": "u", "password": "p", "email": "e"}}});
        assert_eq!(credentials.add(&secret(".dockercfg", old)), []);
        assert_eq!(credentials.add(&secret(".dockerconfigjson", new)), []);

        let (auth_json, left_out) = credentials.into_auth_json(&[], 1000);
        let expected = json!({"a.io": {"auth": "dTpw"}, "b.io": {"auth": "YjpiYg=="}});
        assert_eq!((auths(auth_json), left_out), (expected, vec![]));
    }

    #[test]
    fn a_bad_secret_or_entry_spoils_nothing_else_and_is_not_quoted() {
        let mut credentials = Credentials::default();
        let mixed = json!({
            "good.io": {"auth": "dTpw"},
            "https://me:hunter2@bad.io/v1/": {"auth": "hunter2!"},
            "token.io": {"identitytoken": "hunter2"},
        });
        assert_eq!(
            credentials.add(&secret(".dockercfg", mixed)),
            ["bad.io", "token.io"].map(|host| Problem::NoLogin(host.to_owned()))
        );
        for text in ["hunter2", "{}", r#"{"auths": "hunter2"}"#] {
            let problems = credentials.add(&secret(".dockerconfigjson", text));
            assert_eq!(problems, [Problem::Malformed]);
        }
        assert_eq!(credentials.add(&secret("token", "")), [Problem::WrongKind]);

        let (auth_json, _) = credentials.into_auth_json(&[], 1000);
        assert_eq!(auths(auth_json), json!({"good.io": {"auth": "dTpw"}}));
    }

    #[test]
    fn when_space_is_short_the_pods_own_registry_is_kept() {
        for (image, registry) in [
            ("nginx", "https://index.docker.io/v1/"),
            ("z.io:5000/team/app:1", "z.io:5000"),
            ("team.azurecr.io/app", "*.azurecr.io"),
        ] {
            let mut credentials = Credentials::default();
            let login = json!({"auth": "dTpw"});
            let logins = json!({"*.a.io": login, registry: login});
            credentials.add(&secret(".dockercfg", logins));

            let wanted = json!({registry: login});
            let room = json!({"auths": wanted}).to_string().len();
            let (auth_json, left_out) = credentials.into_auth_json(&[image.to_owned()], room);
            assert_eq!((auths(auth_json), left_out), (wanted, vec!["*.a.io".into()]));
        }
    }
}
