//! CreateVM: learn and check everything that can be known before money is spent.

use std::sync::Arc;

use super::error::Error;
use super::gather::{Gathered, Sources};
use super::policies::{Policies, Policy};
use super::record::Tunnel;
use super::request::Request;
use crate::admission::{self, Choice, Facts, Finding, Ipv6Obstacle};
use crate::azure::{self, Demand, NoFit, Offer, Owner, Zone};
use crate::cluster;
use crate::guest::setup::disks::Disks;
use crate::guest::{self, Initdata, Provision};
use crate::pod::{Code, PodNetwork, Setup, Volume};
use crate::pool::{Pool, PoolRequest};
use crate::profile::{Profile, Profiles};
use crate::secret::Secret;
use crate::tunnel::{Inspection, MAX_VNI, Netns};
use crate::vms::Order;

/// What a plan is made from.
pub(super) struct Planner<'a> {
    pub sources: Sources<'a>,
    pub profiles: &'a Profiles,
    pub pool: &'a Pool,
    pub policies: &'a Policies,
}

/// All that it takes to start a sandbox.
pub(super) struct Plan {
    pub profile: Arc<Profile>,
    pub order: Order,
    pub pod_object: Option<cluster::Pod>,
    /// From the Pod, or from a runtime that tells it.
    pub pod_uid: Option<String>,
    pub netns: Netns,
    pub network: PodNetwork,
    pub volumes: Vec<Volume>,
    /// What the pod's owner should know, though the pod may work.
    pub warnings: Vec<Finding>,
    /// With every step, whether or not a policy would take it.
    pub setup: Setup,
    pub policy: Policy,
    /// Whether that is any other than the stock image's, which allows all of a set-up.
    has_policy: bool,
    /// The one that a cold start would ask for first.
    size: Option<String>,
    has_annotated_policy: bool,
    initdata: Option<Initdata>,
    auth_json: Option<Secret>,
}

impl Planner<'_> {
    /// `other_pods` counts those that the node has admitted. It is asked after the last wait, so
    /// that pods which arrive together cannot all take the last place.
    pub async fn plan(
        &self,
        owner: Owner,
        request: Request,
        other_pods: impl Fn() -> usize,
    ) -> Result<Plan, Error> {
        let Gathered { mut facts, pod_object, pod_uid, inspection, volumes, disks } =
            self.sources.gather(request).await?;
        let matching = self.profiles.of(&facts.namespace);
        let choice =
            Choice::new(matching.iter().map(|it| &it.options).collect(), facts.manifest.as_ref());
        let profile = matching[choice.index];
        if let Some(why) = self.profiles.refusal_by(profile) {
            return Err(Error::Blocked(why));
        }
        let mut order = Order {
            owner: Arc::new(owner),
            demand: admission::demand(&facts),
            has_other_size: false,
            azure: profile.azure.clone(),
            profile: profile.name().to_owned(),
            tags: profile.tags(facts.manifest.as_ref()),
            image: admission::image(&facts, &choice),
            disks,
            erase_user_data: profile.options.erase_user_data,
        };
        let has_annotated_policy = facts.annotated_policy().is_some();
        // A warm VM is proof enough that a size fits, and its pod must not wait for Azure.
        let offer = match self.pool.offer_for(&order) {
            Some(offer) => offer,
            None => Arc::new(order.azure.offer(&order.image).await),
        };
        facts.no_fit = no_fit(&order, &offer)?;
        let size = offer.first_size(&order.azure.options, &order.demand);
        order.has_other_size = size != offer.first_size(&order.azure.options, &Demand::default());
        let mtu = inspection.as_ref().ok().map(|it| it.network.mtu);
        facts.ipv6_obstacle =
            mtu.filter(|mtu| *mtu < PodNetwork::LEAST_IPV6_MTU).map(Ipv6Obstacle::Mtu);
        // No Secret is read for a pod that is refused in any case.
        admit(&facts, &choice)?;

        let Inspection { netns, mut network, .. } = inspection?;
        let cluster = self.sources.cluster;
        let mut auth_json = None;
        if let Some((cluster, pod)) = cluster.zip(pod_object.as_ref()) {
            let secrets = cluster.pull_secrets(pod, guest::MAX_AUTH_JSON).await?;
            (auth_json, facts.pull_secret_problems) = (secrets.auth_json, secrets.problems);
        }
        let policy = policy_of(&facts, profile, &order);
        let refuses_setup = self.policies.refuses_setup(policy);
        // Where a pod may go without IPv6, no VM is spent on trying its policy.
        let is_optional = profile.options.allowed_differences.contains(&Code::Ipv6);
        if refuses_setup || policy.is_declared && is_optional {
            facts.ipv6_obstacle.get_or_insert(Ipv6Obstacle::Policy);
        }
        network.ipv6.take_if(|_| facts.ipv6_obstacle.is_some());
        let setup = guest::setup::build(guest::setup::Pod {
            sandbox: &order.owner.sandbox,
            network: &network,
            spec: facts.manifest.as_ref().map(|it| &it.spec),
            auth_json: auth_json.as_ref(),
            disks: Disks { volumes: &volumes, luns: &facts.storage.luns },
        });
        let mut plan = Plan {
            profile: profile.clone(),
            order,
            pod_object,
            pod_uid,
            netns,
            network,
            volumes,
            warnings: Vec::new(),
            setup,
            policy,
            has_policy: policy.is_declared || refuses_setup,
            size,
            has_annotated_policy,
            initdata: facts.valid_initdata().cloned(),
            auth_json,
        };
        plan.order.erase_user_data |= plan.logins_in_user_data().is_some();
        if refuses_setup {
            facts.refused_steps = plan.setup.essential_steps();
        }
        // A trial, to find too much userData now.
        let Owner { holder, sandbox, .. } = &*plan.order.owner;
        match plan.provision(&azure::vm_name(&holder.name().name, sandbox, 0), MAX_VNI) {
            Err(guest::Error::TooLarge(excess)) => facts.user_data = Some(excess),
            trial => drop(trial?),
        }
        let limit = cluster.and_then(|cluster| cluster.limit());
        facts.reached_limit = limit.filter(|limit| other_pods() >= *limit as usize);
        plan.warnings = admit(&facts, &choice)?;
        Ok(plan)
    }
}

/// Returns the warnings of a pod that is not refused.
fn admit(facts: &Facts, choice: &Choice) -> Result<Vec<Finding>, Error> {
    let (refusals, warnings): (Vec<_>, _) =
        admission::check(facts, choice).into_iter().partition(Finding::refuses);
    if refusals.is_empty() { Ok(warnings) } else { Err(Error::Refused(refusals)) }
}

fn policy_of(facts: &Facts, profile: &Profile, order: &Order) -> Policy {
    let initdata = facts.valid_initdata().or(profile.options.guest.initdata.as_ref());
    let declared = (initdata.and_then(Initdata::policy), facts.annotated_policy());
    Policy::new(&order.image.to_string(), &facts.namespace, declared)
}

fn no_fit(order: &Order, offer: &Offer) -> Result<Option<NoFit>, Error> {
    let Order { azure, demand, disks, .. } = order;
    // The disks decide the zone, so with any, AZURE_ZONES must not rule a size out yet.
    let zone = if disks.is_empty() { Zone::Any } else { Zone::Regional };
    match offer.fit(&azure.options, &Demand { zone, ..demand.clone() }) {
        Err(unknown @ NoFit::Unknown(_)) => Err(unknown.into()),
        fit => Ok(fit.err()),
    }
}

impl Plan {
    /// One attempt's userData, with fresh keys.
    pub fn provision(&self, vm_name: &str, vni: u32) -> Result<Provision, guest::Error> {
        let attempt = guest::Sandbox {
            vm_name,
            pod: self.order.owner.holder.name(),
            network: &self.network,
            vni,
            initdata: self.initdata.as_ref(),
            auth_json: self.logins_in_user_data(),
        };
        guest::provision(&self.profile.options.guest, attempt)
    }

    /// For a VM that boots for this pod.
    pub fn cold_setup(&self) -> Setup {
        if self.has_policy { self.setup.clone().under_policy() } else { self.setup.clone() }
    }

    /// Whether [`Self::cold_setup`] leaves them out, for the sake of a policy.
    pub fn goes_without_steps(&self) -> bool {
        self.has_policy && self.setup.essential_steps().is_empty()
    }

    /// The pull secrets, if a VM that boots for this pod cannot get them by its set-up.
    pub fn logins_in_user_data(&self) -> Option<&Secret> {
        self.auth_json.as_ref().filter(|_| self.goes_without_steps())
    }

    pub fn pool_request(&self) -> PoolRequest<'_> {
        PoolRequest {
            order: &self.order,
            uid: self.pod_uid.as_deref(),
            network: &self.network,
            size: self.size.as_deref(),
            initdata: self.initdata.as_ref(),
            has_annotated_policy: self.has_annotated_policy,
            has_logins: self.auth_json.is_some(),
            is_static: self.pod_object.as_ref().is_some_and(cluster::Pod::is_static),
        }
    }

    pub fn tunnel(&self) -> Tunnel {
        Tunnel { netns: self.netns.clone(), interface: self.network.interface.clone() }
    }
}
