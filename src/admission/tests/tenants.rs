use super::*;
use crate::admission::image;
use crate::guest::Initdata;

const STRANGERS: &str = "/CommunityGalleries/stranger/Images/i";

fn naming(profile: &str, mut pod: Facts) -> Facts {
    let annotations = &mut pod.manifest.as_mut().unwrap().metadata.annotations;
    annotations.insert(profile::ANNOTATION.to_owned(), profile.to_owned());
    pod
}

fn initdata() -> Initdata {
    Initdata::from_toml(&"algorithm = 'sha256'\n[data]\n'aa.toml' = ''".into()).unwrap()
}

#[test]
fn a_pod_gets_the_first_profile_or_the_one_of_them_that_it_names() {
    let (first, second) = (profile("first", &[]), profile("second", &[("AZURE_SPOT", "true")]));
    let both = [&first, &second];
    for (pod, index) in
        [(pod("{}"), 0), (naming(" Second", pod("{}")), 1), (naming("", pod("{}")), 0)]
    {
        assert_eq!(Choice::new(both.to_vec(), pod.manifest.as_ref()).index, index);
        assert_clean(&findings_under(&pod, &both));
    }
    let found = findings_under(&naming("third", pod("{}")), &both);
    assert_refused(&found, Code::ProfileNotAllowed, "name one of: first, second");
}

#[test]
fn the_guards_of_the_first_profile_and_of_the_named_one_both_bind() {
    let with_initdata = || Facts { initdata: Some(Ok(initdata())), ..pod("{}") };
    let with_image = || annotated(&[("image", STRANGERS)], "");
    let with_host_pid = || pod_with_spec("hostPID: true");
    let cases: [(_, &dyn Fn() -> Facts, _); 5] = [
        (("PEERPODS_ALLOWED", "false"), &|| pod("{}"), Code::NamespaceNotAllowed),
        (("ALLOW_POD_INITDATA", "false"), &with_initdata, Code::InitdataNotAllowed),
        (("REQUIRE_VM_RESOURCE", "true"), &|| pod("{}"), Code::Uncounted),
        (("AZURE_ALLOWED_IMAGES", ""), &with_image, Code::ImageNotAllowed),
        (("ALLOW_DIFFERENCES", ""), &with_host_pid, Code::HostNamespace),
    ];
    let lax = [("AZURE_ALLOWED_IMAGES", "*"), ("ALLOW_DIFFERENCES", "HostNamespace")];
    for (guard, pod, code) in cases {
        let (guarded, lax) =
            (profile("guarded", &[&lax[..], &[guard]].concat()), profile("lax", &lax));
        assert!(!findings_under(&pod(), &[&lax, &guarded]).iter().any(Finding::refuses));
        assert_refused(&findings_under(&naming("lax", pod()), &[&guarded, &lax]), code, "");
        assert_refused(&findings_under(&naming("guarded", pod()), &[&lax, &guarded]), code, "");
    }
}

#[test]
fn a_pod_cannot_name_its_way_out_of_its_confidentiality() {
    let (plain, pod) = (profile("plain", &[]), naming("other", pod("{}")));
    let mut with_policy = profile("first", &[("ALLOW_POD_INITDATA", "false")]);
    with_policy.guest.initdata = Some(initdata());
    for (first, other, words) in [
        (&plain, ("DISABLECVM", "true"), "confidential VMs"),
        (&plain, ("TLS_SKIP_VERIFY", "true"), "verified TLS"),
        (&profile("first", &[("ENABLE_SECURE_BOOT", "true")]), ("TAGS", "a=b"), "secure boot"),
        (&with_policy, ("TAGS", "a=b"), "INITDATA"),
    ] {
        let other = profile("other", &[other]);
        assert_refused(&findings_under(&pod, &[first, &other]), Code::ProfileNotAllowed, words);
    }
    let ordinary = profile("first", &[("DISABLECVM", "true")]);
    assert_clean(&findings_under(&pod, &[&ordinary, &profile("other", &[])]));
}

#[test]
fn a_pod_may_name_only_the_images_that_the_operator_has() {
    for (allowed, named, is_allowed) in [
        ("", STRANGERS, false),
        ("[]", STRANGERS, false),
        ("", "/communitygalleries/G/images/I", true),
        ("/CommunityGalleries/strange", STRANGERS, false),
        ("/CommunityGalleries/stranger", STRANGERS, true),
        ("*", STRANGERS, true),
    ] {
        let profile = profile("default", &[("AZURE_ALLOWED_IMAGES", allowed)]);
        let pod = annotated(&[("image", named)], "");
        let (found, image) =
            (findings_under(&pod, &[&profile]), image(&pod, &Choice::new(vec![&profile], None)));
        if is_allowed {
            assert_eq!((found, image), (Vec::new(), named.parse().unwrap()));
        } else {
            assert_refused(&found, Code::ImageNotAllowed, "AZURE_ALLOWED_IMAGES");
            assert_eq!(image, profile.azure.image);
        }
    }
}

#[test]
fn a_pod_that_nothing_counts_is_refused_only_where_it_would_pass_a_limit() {
    let (overhead, limit) = (
        "overhead: {kata.peerpods.io/vm: 1}",
        "containers: [{resources: {limits: {kata.peerpods.io/vm: 1}}}]",
    );
    let under_quota = |spec| Facts { quota: Some("vms".into()), ..pod_with_spec(spec) };
    let on_full_node = |spec| Facts { reached_limit: Some(3), ..pod_with_spec(spec) };
    assert_clean(&findings(&pod("{}")));
    assert_refused(&findings(&under_quota("")), Code::Uncounted, "the quota vms");
    assert_refused(&findings(&on_full_node("")), Code::Uncounted, "runtimeClassName: peerpod");
    for counted in [overhead, limit] {
        assert_clean(&findings(&under_quota(counted)));
        assert_clean(&findings(&on_full_node(counted)));
    }
    let twice = pod_with_spec(&format!("{overhead}, {limit}"));
    assert_warned(&findings(&twice), Code::CountedTwice, "takes 2");
}

#[test]
fn a_pod_goes_on_without_its_object_only_if_there_is_none_and_nothing_depends_on_it() {
    let (plain, strict) =
        (profile("plain", &[]), profile("strict", &[("REQUIRE_VM_RESOURCE", "1")]));
    let (absent, denied) =
        (Facts::default(), Facts { unreadable: Some("403".into()), ..Facts::default() });
    assert_clean(&findings(&absent));
    assert_refused(&findings(&denied), Code::PodUnreadable, "403");
    assert_refused(
        &findings_under(&absent, &[&strict]),
        Code::PodUnreadable,
        "REQUIRE_VM_RESOURCE",
    );
    assert_refused(
        &findings_under(&absent, &[&plain, &strict]),
        Code::PodUnreadable,
        "plain, strict",
    );
}
