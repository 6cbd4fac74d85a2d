use super::*;

fn secret(key: &str, text: impl ToString) -> BTreeMap<String, ByteString> {
    BTreeMap::from([(key.to_owned(), ByteString(text.to_string().into_bytes()))])
}

fn images(images: &[&str]) -> Vec<String> {
    images.iter().map(ToString::to_string).collect()
}

fn auths(auth_json: Option<Secret>) -> Value {
    serde_json::from_str::<Value>(auth_json.unwrap().expose()).unwrap()["auths"].take()
}

#[test]
fn both_formats_merge_and_the_later_login_wins() {
    let mut credentials = Credentials::default();
    let old = json!({"a.io": {"auth": "b2xkOm9sZA=="}, "b.io": {"auth": "YjpiYg\n"}});
    let new = json!({"auths": {"a.io": {"username": "u", "password": "p", "email": "e"}}});
    assert_eq!(credentials.add("a", &secret(".dockercfg", old)), Ok(()));
    assert_eq!(credentials.add("a", &secret(".dockerconfigjson", new)), Ok(()));

    let Resolved { auth_json, left_out, .. } =
        credentials.resolve(&images(&["a.io/x", "b.io/y"]), 1000);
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
        credentials.add("a", &secret(".dockercfg", mixed)),
        Err(Problem::NoLogin(vec!["bad.io".into(), "token.io".into()]))
    );
    for text in ["hunter2", "{}", r#"{"auths": "hunter2"}"#] {
        assert_eq!(
            credentials.add("a", &secret(".dockerconfigjson", text)),
            Err(Problem::Malformed)
        );
    }
    assert_eq!(credentials.add("a", &secret("token", "")), Err(Problem::WrongKind));
    let crowd = Value::from_iter(
        (0..=MOST_REGISTRIES).map(|n| (format!("{n}.io"), json!({"auth": "dTpw"}))),
    );
    assert_eq!(credentials.add("a", &secret(".dockercfg", crowd)), Err(Problem::TooLarge));

    let Resolved { auth_json, .. } = credentials.resolve(&images(&["good.io/x", "bad.io/y"]), 1000);
    assert_eq!(auths(auth_json), json!({"good.io": {"auth": "dTpw"}}));
}

#[test]
fn the_number_and_length_of_keys_are_bounded_over_all_secrets() {
    let add = |credentials: &mut Credentials, keys: Vec<String>| {
        let logins = Value::from_iter(keys.into_iter().map(|key| (key, json!({"auth": "dTpw"}))));
        credentials.add("a", &secret(".dockercfg", logins))
    };
    let mut credentials = Credentials::default();
    assert_eq!(add(&mut credentials, vec!["a.".repeat(1900)]), Err(Problem::NameTooLong));
    for _ in 0..MOST_LOGINS / MOST_REGISTRIES {
        let full = (0..MOST_REGISTRIES).map(|n| format!("{n}.io")).collect();
        assert_eq!(add(&mut credentials, full), Ok(()));
    }
    assert_eq!(add(&mut credentials, vec!["a.io".into()]), Err(Problem::TooMany));
}

#[test]
fn the_limit_is_kept_to_the_byte() {
    let logins = json!({"a.io": {"auth": "dTpw"}, "b\".io": {"auth": "dTpw"}});
    let whole = json!({"auths": logins}).to_string().len();
    for (room, lost) in [(whole, 0), (whole - 1, 1)] {
        let mut credentials = Credentials::default();
        credentials.add("a", &secret(".dockercfg", &logins)).unwrap();
        assert_eq!(
            credentials.resolve(&images(&["a.io/x", "b\".io/y"]), room).left_out.len(),
            lost
        );
    }
}

#[test]
fn the_logins_of_other_registries_stay_behind() {
    for (image, registry, for_the_guest) in [
        ("nginx", "https://index.docker.io/v1/", "index.docker.io"),
        ("z.io:5000/team/app:1", "z.io:5000", "z.io:5000"),
        ("team.azurecr.io/app", "*.azurecr.io", "team.azurecr.io/app"),
    ] {
        let mut credentials = Credentials::default();
        let login = json!({"auth": "dTpw"});
        let logins = json!({"a.a.io": login, "z.io:5000/other": login, registry: login});
        credentials.add("a", &secret(".dockercfg", logins)).unwrap();

        let wanted = json!({for_the_guest: login});
        assert_eq!(auths(credentials.resolve(&images(&[image]), 1000).auth_json), wanted);
    }
}

/// Each Secret is a list of keys, and each key's user is `SECRET-INDEX`.
fn resolved(secrets: &[(&str, &[&str])], names: &[&str]) -> Resolved {
    let mut credentials = Credentials::default();
    for (origin, keys) in secrets {
        let entry = |(index, key): (usize, &&str)| {
            (
                key.to_string(),
                json!({"Username": format!("{origin}-{index}"), "PASSWORD": "hunter2"}),
            )
        };
        let document = json!({"Auths": Value::from_iter(keys.iter().enumerate().map(entry))});
        credentials.add(origin, &secret(".dockerconfigjson", document)).unwrap();
    }
    credentials.resolve(&images(names), 10_000)
}

/// The user as whom the guest would pull.
fn user(resolved: &Resolved, image: &str) -> Option<String> {
    let auths = auths(Some(resolved.auth_json.clone()?));
    let repository = repository(image);
    let auth = guests_keys(&repository).find_map(|key| auths[key]["auth"].as_str())?;
    Some(String::from_utf8(STANDARD.decode(auth).unwrap()).unwrap().replace(":hunter2", ""))
}

#[test]
fn each_image_gets_the_login_that_kubelet_would_use_and_no_other() {
    let keys = [
        "*.azurecr.io",
        "mine.azurecr.io/",
        "https://quay.io/one",
        "https://quay.io/two",
        "https://index.docker.io/v1/",
        "docker.io/team",
        "registry-1.docker.io",
        "ghcr.io/a/",
    ];
    let expected = [
        ("team.azurecr.io/shop/app:1", Some("a-0")),
        ("mine.azurecr.io/shop/app:1", Some("a-1")),
        ("quay.io/one/app", Some("a-2")),
        ("quay.io/two/app", Some("a-3")),
        ("quay.io/twofold/app", Some("a-3")),
        ("quay.io/three/app", None),
        ("nginx", Some("a-4")),
        ("team/app", Some("a-5")),
        ("ghcr.io/a/app", Some("a-7")),
        ("ghcr.io/a", None),
        ("a.b.azurecr.io/app", None),
    ];
    let resolved = resolved(&[("a", &keys)], &expected.map(|(image, _)| image));
    for (image, login) in expected {
        assert_eq!(user(&resolved, image).as_deref(), login, "{image}");
    }
    assert!(resolved.conflicts.is_empty());
}

#[test]
fn two_logins_for_a_registry_in_use_are_a_conflict() {
    let secrets =
        [("old", &["quay.io", "unused.io"][..]), ("new", &["https://quay.io/", "unused.io"])];
    let resolved = resolved(&secrets, &["quay.io/team/app", "quay.io/b"]);
    assert_eq!(user(&resolved, "quay.io/team/app").unwrap(), "new-0");
    let conflict = Conflict { host: "quay.io".into(), used: "new".into(), unused: "old".into() };
    assert_eq!(resolved.conflicts, [conflict].into());
}
