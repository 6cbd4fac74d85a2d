//! What ARM does with every call: checks token, version, scope and permission, charges the buckets,
//! and hands it to the resource's provider.

use http::Method;
use serde_json::json;

use super::faults::Failure;
use super::id::Id;
use super::names::SUBSCRIPTION;
use super::route::{Arm, Route, Target};
use super::state::State;
use super::wire::{Answer, Refusal, Reply, Request, require};
use super::{entra, galleries, sizes};

impl State {
    /// Lets the request take effect. An operation that it starts ends in `failure`, if there is one.
    pub fn answer(&mut self, request: &Request, route: &Route, failure: Option<Failure>) -> Reply {
        let target = match &route.target {
            Target::Token { tenant } => return self.grant_token(request, tenant),
            Target::OpenId { tenant } => return entra::openid_configuration(request, tenant),
            Target::Discovery => return entra::instance_discovery(request),
            Target::SerialLog { vm } => return self.serial_log(request, vm),
            Target::Upload { disk } => return self.serve_upload(request, disk),
            Target::Arm(target) => target,
        };
        if let Err(refusal) = self.admit(request, route) {
            return refusal.into();
        }
        match self.charge(request, target) {
            Ok(remaining) => {
                let answer = self.provide(request, target, failure);
                answer.unwrap_or_else(Reply::from).headers(remaining)
            }
            Err(throttled) => throttled,
        }
    }

    fn admit(&mut self, request: &Request, route: &Route) -> Result<(), Refusal> {
        self.caller = self.authenticate(request)?;
        let version = request.api_version();
        require(!version.is_empty(), || {
            let message = "The api-version query parameter is required for all requests.";
            Refusal::new(400, "MissingApiVersionParameter", message)
        })?;
        let date = version.trim_end_matches("-preview").parse::<jiff::civil::Date>();
        require(date.is_ok(), || {
            let message = format!("The api-version '{version}' is invalid.");
            Refusal::new(400, "InvalidApiVersionParameter", message)
        })?;

        let subscription = request.path.split('/').nth(2).unwrap_or_default();
        require(subscription.eq_ignore_ascii_case(SUBSCRIPTION), || {
            let message = format!("The subscription '{subscription}' could not be found.");
            Refusal::new(404, "SubscriptionNotFound", message)
        })?;
        require(self.permits(&route.action), || {
            let message = format!(
                "The client '{}' does not have authorization to perform action '{}' over \
                 scope '{}' or the scope is invalid.",
                self.caller, route.action, request.path
            );
            Refusal::new(403, "AuthorizationFailed", message)
        })?;
        let group = Id::from(request.path.as_str()).group();
        require(!group.is_a("resourceGroups") || self.store.get(&group).is_some(), || {
            let message = format!("Resource group '{}' could not be found.", group.name());
            Refusal::new(404, "ResourceGroupNotFound", message)
        })
    }

    fn denied(&self) -> impl Iterator<Item = &String> {
        let client = self.scenario.clients.get(&self.caller);
        self.scenario.denied.iter().chain(client.into_iter().flat_map(|it| &it.denied_actions))
    }

    fn permits(&self, action: &str) -> bool {
        let action = action.to_lowercase();
        let denies = |pattern: &String| glob(&pattern.to_lowercase(), &action);
        action.is_empty() || !self.denied().any(denies)
    }

    /// The caller's roles, as one that allows all but what is denied.
    fn list_permissions(&self, request: &Request) -> Reply {
        let denied = Vec::from_iter(self.denied());
        let role = json!({"actions": ["*"], "notActions": denied, "dataActions": [], "notDataActions": []});
        request.page(vec![role], self.scenario.page_size)
    }

    /// Checks the permission on a resource that a request's body refers to.
    pub fn permit_link(&self, action: &str, linked: &Id) -> Result<(), Refusal> {
        require(self.permits(action), || {
            let message = format!(
                "The client '{}' does not have permission to perform action(s) '{action}' \
                 on the linked scope(s) '{linked}'.",
                self.caller
            );
            Refusal::new(403, "LinkedAuthorizationFailed", message)
        })
    }

    fn provide(&mut self, request: &Request, target: &Arm, failure: Option<Failure>) -> Answer {
        match (&request.method, target) {
            (&Method::PUT, Arm::Vm(id)) => self.put_vm(request, id, failure),
            (&Method::PATCH, Arm::Vm(id)) => self.patch_vm(request, id, failure),
            (&Method::DELETE, Arm::Vm(id)) => Ok(self.delete_vm(request, id, failure)),
            (&Method::GET, Arm::Vm(id)) => self.get_vm(request, id),
            (&Method::GET, Arm::Vms(group)) => Ok(self.list_vms(request, group.as_ref())),
            (&Method::GET, Arm::InstanceView(id)) => self.get_instance_view(id),
            (&Method::POST, Arm::BootDiagnostics(id)) => self.boot_diagnostics(request, id),
            (&Method::GET, Arm::Operation { id, .. }) => self.poll(request, id),
            (&Method::GET, Arm::Clusters) => Ok(self.list_clusters(request)),
            (&Method::GET, Arm::Permissions) => Ok(self.list_permissions(request)),
            (&Method::GET, Arm::Skus) => self.list_skus(request),
            (&Method::GET, Arm::Sizes { location }) => sizes::list_sizes(location),
            (&Method::GET, Arm::Usages { location }) => self.list_usages(request, location),
            (&Method::GET, Arm::GalleryImage { location, id }) if id.name() == "versions" => {
                self.list_image_versions(request, location, id)
            }
            (&Method::GET, Arm::GalleryImage { location, id }) => {
                self.get_gallery_image(location, id)
            }
            (&Method::GET, Arm::NetworkUsages(id)) => self.network_usages(id),
            (&Method::GET, Arm::Collection(id)) => Ok(self.list_resources(request, id)),
            (&Method::GET, Arm::Group(id) | Arm::Resource(id)) => self.get_resource(id),
            (&Method::PUT, Arm::Resource(id)) if id.is_a("disks") => {
                self.put_disk(request, id, failure)
            }
            (&Method::PATCH, Arm::Resource(id)) if id.is_a("disks") => {
                self.patch_disk(request, id, failure)
            }
            (&Method::POST, Arm::BeginAccess(id)) => self.begin_access(request, id, failure),
            (&Method::POST, Arm::EndAccess(id)) => self.end_access(request, id, failure),
            (&Method::PUT, Arm::Resource(id)) if galleries::is_image_or_gallery(id) => {
                self.put_image(request, id, failure)
            }
            (&Method::PUT, Arm::Resource(id)) => self.put_network_resource(request, id, failure),
            (&Method::DELETE, Arm::Resource(id)) => self.delete_resource(request, id, failure),
            _ => Err(request.unsupported()),
        }
    }
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(head).is_some_and(|tail| {
        (0..=tail.len()).any(|at| tail.get(at..).is_some_and(|end| glob(rest, end)))
    })
}
