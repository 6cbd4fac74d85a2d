use super::*;
use crate::admission::{Ipv6Obstacle, recheck_network};
use crate::tunnel::{Differences, Flaw};

fn with(differences: Differences) -> Facts {
    Facts { network: Some(Ok(differences)), ..Facts::default() }
}

fn rules() -> Differences {
    Differences { rules: vec!["iptables-legacy nat REDIRECT".into()], ..Differences::default() }
}

#[test]
fn rules_that_traffic_would_bypass_are_refused_and_the_fix_names_what_works() {
    assert_clean(&findings(&with(Differences::default())));
    let found = findings(&with(rules()));
    assert_refused(&found, Code::NetworkRules, "nat REDIRECT");
    assert!(found[0].fix.contains("init container"));

    let unread = Differences { unread: Some("permission denied".into()), ..Differences::default() };
    assert_refused(&findings(&with(unread)), Code::NetworkRules, "permission denied");
}

#[test]
fn rules_that_are_allowed_or_come_later_draw_a_warning() {
    let lenient = profile("default", &[("ALLOW_DIFFERENCES", "NetworkRules")]);
    assert_warned(&findings_under(&with(rules()), &[&lenient]), Code::NetworkRules, "REDIRECT");
    assert_warned(&recheck_network(rules()), Code::NetworkRules, "REDIRECT");
}

#[test]
fn a_second_network_is_told_by_the_namespace_or_else_by_the_manifest() {
    let second = Differences { other_links: vec!["net1".into()], ..Differences::default() };
    assert_refused(&findings(&with(second)), Code::SecondNetwork, "net1");

    let mut multus = pod("metadata: {annotations: {k8s.v1.cni.cncf.io/networks: storage}}");
    assert_refused(&findings(&multus), Code::SecondNetwork, "storage");
    multus.network = Some(Ok(Differences::default()));
    assert_clean(&findings(&multus));

    let bare = Differences { bare_links: vec!["net1".into()], ..Differences::default() };
    assert_clean(&findings(&with(bare.clone())));
    multus.network = Some(Ok(bare));
    assert_refused(&findings(&multus), Code::SecondNetwork, "net1");
}

#[test]
fn a_useless_namespace_is_refused() {
    let flaw = ("/run/netns/a".into(), Flaw::NoDefaultRoute);
    let flawed = Facts { network: Some(Err(flaw)), ..Facts::default() };
    assert_refused(&findings(&flawed), Code::PodNetwork, "no IPv4 default route");
}

#[test]
fn an_ipv6_address_is_refused_only_if_it_cannot_reach_the_vm() {
    let mut dual = with(Differences { ipv6: vec!["fd00::1".into()], ..Differences::default() });
    assert_clean(&findings(&dual));
    dual.ipv6_obstacle = Some(Ipv6Obstacle::Mtu(1250));
    assert_refused(&findings(&dual), Code::Ipv6, "MTU is 1250");
    dual.ipv6_obstacle = Some(Ipv6Obstacle::Policy);
    let lenient = profile("default", &[("ALLOW_DIFFERENCES", "Ipv6")]);
    assert_warned(&findings_under(&dual, &[&lenient]), Code::Ipv6, "fd00::1");
}
