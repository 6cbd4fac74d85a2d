//! Runs the rules. There is one for each code.

use super::choice::Choice;
use super::facts::Facts;
use super::finding::{Finding, Objection, Severity};
use super::rules::{annotations, initdata, network, node, tenants, vm, volumes};
use crate::pod::{Code, Effect};
use crate::tunnel::Differences;

/// All that speaks against a pod.
pub fn check(pod: &Facts, choice: &Choice) -> Vec<Finding> {
    let finding = |&code: &Code| {
        let refuses = match code.effect() {
            Effect::Refuses => true,
            Effect::RefusesByDefault => {
                choice.objector(|it| !it.allowed_differences.contains(&code)).is_some()
            }
            Effect::Warns => false,
        };
        let severity = if refuses { Severity::Refusal } else { Severity::Warning };
        Some(rule(code, pod, choice)?.into_finding(code, severity))
    };
    Code::ALL.iter().filter_map(finding).collect()
}

/// Warnings for a pod that runs already, about what its network namespace holds now.
pub fn recheck_network(differences: Differences) -> Vec<Finding> {
    let pod = Facts { network: Some(Ok(differences)), ..Facts::default() };
    [
        (Code::SecondNetwork, network::second_network(&pod)),
        (Code::NetworkRules, network::rules(&pod)),
    ]
    .into_iter()
    .filter_map(|(code, found)| Some(found?.into_finding(code, Severity::Warning)))
    .collect()
}

fn rule(code: Code, pod: &Facts, choice: &Choice) -> Option<Objection> {
    match code {
        Code::PodUnreadable => tenants::pod_unreadable(pod, choice),
        Code::NamespaceNotAllowed => tenants::namespace_not_allowed(choice),
        Code::ProfileNotAllowed => tenants::profile_not_allowed(pod, choice),
        Code::Uncounted => tenants::uncounted(pod, choice),
        Code::CountedTwice => tenants::counted_twice(pod),

        Code::DirectVolume => volumes::broken(pod),
        Code::CopiedVolume => volumes::copied(pod),
        Code::EncryptedVolume => volumes::encrypted(pod),
        Code::BlockVolume => volumes::block(pod),
        Code::VolumeSubPath => volumes::sub_path(pod),
        Code::MountPropagation => volumes::propagation(pod),
        Code::NestedItems => volumes::nested_items(pod),
        Code::CoveredFile => volumes::covered_file(pod),

        Code::HostNamespace => node::host_namespace(pod),
        Code::NodeDevice => node::node_device(pod),
        Code::SecurityProfile => node::security_profile(pod),

        Code::PodNetwork => network::unusable(pod),
        Code::SecondNetwork => network::second_network(pod),
        Code::NetworkRules => network::rules(pod),
        Code::Ipv6 => network::ipv6(pod),

        Code::AnnotationInvalid => annotations::invalid(pod),
        Code::AnnotationDropped => annotations::dropped(pod),
        Code::AnnotationIgnored => annotations::ignored(pod),

        Code::InitdataNotAllowed => initdata::not_allowed(pod, choice),
        Code::InitdataInvalid => initdata::invalid(pod),
        Code::InitdataDropped => initdata::dropped(pod),
        Code::InitdataIncomplete => initdata::incomplete(pod, choice),
        Code::PolicyRefusesSetup => initdata::refuses_setup(pod),

        Code::ImageNotAllowed => vm::image_not_allowed(pod, choice),
        Code::NoSize => vm::no_size(pod),
        Code::UserDataTooLarge => vm::user_data_too_large(pod),
        Code::PullSecret => vm::pull_secret(pod),
    }
}
