//! Tries the settings against Azure before any pod depends on them. It only reads.

mod extras;
mod image;
mod once;
mod outbound;
mod report;
mod roles;
mod sizes;
mod subnet;
mod volumes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::once::Once;
use self::report::Finding;
pub use self::report::{Check, Report, Verdict};
#[cfg(test)]
pub(super) use self::sizes::Usage;
pub use self::volumes::controller;
use super::error::LoginFault;
use super::image::Description;
use super::network::model::Resource;
use super::{Azure, Error, Login, Options, Request, api};
use crate::clock;
use crate::problem::Reason;

/// Runs every check of each profile, all at once after the login. What several name is read once.
pub async fn run(profiles: &[&Azure]) -> Vec<Report> {
    run_checks(profiles, async |preflight| preflight.checks().await).await
}

/// Checks only the login and its role on the resource group, which all profiles share.
pub async fn access(azure: &Azure) -> Report {
    let role = async |preflight: &Preflight<'_>| vec![preflight.role_on_group().await];
    run_checks(&[azure], role).await.pop().unwrap_or_default()
}

async fn run_checks(
    profiles: &[&Azure],
    after_login: impl AsyncFn(&Preflight<'_>) -> Vec<Check>,
) -> Vec<Report> {
    let (reads, requests) = (&Reads::default(), Arc::<AtomicU32>::default());
    let counted =
        |azure: &&Azure| Azure { arm: azure.arm.for_checks(&requests), ..(*azure).clone() };
    let profiles = Vec::from_iter(profiles.iter().map(counted));
    let preflights =
        profiles.iter().map(|azure| Preflight { azure, options: &azure.options, reads });
    let preflights = Vec::from_iter(preflights);
    let Some(first) = preflights.first() else { return Vec::new() };
    let login = first.login().await.named("login");
    let checks = join_all(preflights.iter().map(async |preflight| {
        let rest = if login.finding.verdict == Verdict::Pass {
            after_login(preflight).await
        } else {
            let rest = Finding::skipped("it needs the login").named("everything else");
            [rest].into_iter().chain(preflight.public_ip()).collect()
        };
        [vec![login.clone()], rest].concat()
    }))
    .await;
    let requests = requests.load(Ordering::Relaxed);
    let was_cut_short = reads.was_cut_short.load(Ordering::Relaxed);
    checks.into_iter().map(|checks| Report { checks, requests, was_cut_short }).collect()
}

struct Preflight<'a> {
    azure: &'a Azure,
    options: &'a Options,
    reads: &'a Reads,
}

/// Azure's answers in one run, by path.
#[derive(Default)]
struct Reads {
    resources: Once<Result<Value, Error>>,
    images: Once<Arc<Description>>,
    was_cut_short: AtomicBool,
}

impl Reads {
    /// Notes the failure of a read, which might have shown a problem.
    fn note(&self, error: &Error) {
        self.was_cut_short.fetch_or(error.is_transient(), Ordering::Relaxed);
    }
}

impl Preflight<'_> {
    async fn checks(&self) -> Vec<Check> {
        let Azure { arm, images, .. } = self.azure;
        let describe =
            async { Arc::new(Box::pin(images.describe(arm, self.options, time_limit())).await) };
        // Boxed, or each copy of this future would take tens of kilobytes of stack.
        let (group, roles, network, security_group, pools, extras, image, sizes) = tokio::join!(
            Box::pin(self.resource_group()),
            Box::pin(self.roles()),
            Box::pin(self.network()),
            Box::pin(self.security_group()),
            Box::pin(self.pools()),
            Box::pin(self.extras()),
            Box::pin(self.reads.images.get(self.options.image.id().as_str(), describe)),
            Box::pin(self.read_sizes()),
        );
        let traits = image.traits(&self.options.region);
        let mut checks = vec![group.named("resource group")];
        checks.extend(roles);
        checks.extend(self.role_on_disk_group().await);
        checks.extend(network);
        checks.extend(security_group);
        checks.extend(pools);
        checks.extend(self.public_ip());
        checks.extend(extras);
        checks.extend(self.image(&image, &traits));
        checks.extend(self.sizes(sizes, &traits));
        checks
    }

    async fn login(&self) -> Finding {
        let outcome = in_time("the login", self.azure.arm.log_in()).await;
        if let Err(error) = &outcome
            && !matches!(error, Error::Login { .. })
        {
            self.reads.note(error);
        }
        login(&self.options.account.login, outcome)
    }

    async fn resource_group(&self) -> Finding {
        let (id, region) = (&self.options.resource_group, &self.options.region);
        let request = Request::get("get_resource_group", id, api::RESOURCES);
        let kind = "Microsoft.Resources/subscriptions/resourceGroups";
        match self.read::<Resource<Value>>(request, kind).await {
            Ok(_) => Finding::pass(format!("{} exists", id.name())),
            // Otherwise a machine with no route to Azure would have no failure to its name.
            Err(Unread { error: error @ Error::Unanswered { .. }, .. }) => unreachable(&error),
            Err(why) => why.or_missing(|| {
                let fix = format!(
                    "correct AZURE_SUBSCRIPTION_ID and AZURE_RESOURCE_GROUP, or \
                     `az group create --name {} --location {region}`",
                    id.name()
                );
                Finding::failure(why.error.to_string(), fix)
            }),
        }
    }

    /// `kind` is the type of resource that the login must be allowed to read.
    async fn read<T: DeserializeOwned>(&self, request: Request, kind: &str) -> Result<T, Unread> {
        self.once(&request, kind, self.azure.arm.read(request.clone())).await
    }

    async fn list<T: DeserializeOwned>(
        &self,
        request: Request,
        kind: &str,
    ) -> Result<Vec<T>, Unread> {
        let items = async { self.azure.arm.list(request.clone()).await.map(Value::Array) };
        self.once(&request, kind, items).await
    }

    async fn once<T: DeserializeOwned>(
        &self,
        request: &Request,
        kind: &str,
        answer: impl Future<Output = Result<Value, Error>>,
    ) -> Result<T, Unread> {
        let answer = self
            .reads
            .resources
            .get(request.path(), Box::pin(in_time(&request.call, answer)))
            .await;
        let unreadable = |error: serde_json::Error| Error::Unreadable {
            call: request.call.clone(),
            cause: error.to_string(),
        };
        let answer = answer.and_then(|answer| serde_json::from_value(answer).map_err(unreadable));
        answer.map_err(|error| self.unread(error, kind))
    }

    fn unread(&self, error: Error, kind: &str) -> Unread {
        self.reads.note(&error);
        Unread { error, permission: format!("{kind}/read") }
    }
}

/// The client would sit out an hour of throttling. Start-up must not.
fn time_limit() -> Duration {
    clock::scaled(Duration::from_secs(90)).max(Duration::from_secs(20))
}

/// Boxed at once, so that no wrapper holds room for the call again.
fn in_time<T>(
    call: &str,
    answer: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    super::error::within(time_limit(), call, Box::pin(answer))
}

fn login(login: &Login, outcome: Result<(), Error>) -> Finding {
    match outcome {
        Ok(()) => Finding::pass(format!("logged in with {login}")),
        Err(Error::Login { cause, fix, fault, .. }) => {
            let failure = Finding::failure(format!("cannot log in with {login}: {cause}"), fix);
            match fault {
                LoginFault::Outage => failure.survivable().unhealthy(Reason::LoginUnavailable),
                LoginFault::Unreachable => failure.survivable().unhealthy(Reason::AzureUnreachable),
                LoginFault::Refused => failure.unhealthy(Reason::LoginFailed),
            }
        }
        Err(error) => unreachable(&error),
    }
}

fn unreachable(error: &Error) -> Finding {
    let fix = "mend the route, or correct AZURE_CLOUD and the endpoints' overrides";
    let finding = Finding::failure(error.to_string(), fix).survivable();
    match error {
        Error::Unanswered { sent: false, .. } => finding.unhealthy(Reason::AzureUnreachable),
        // Azure may only be throttling us.
        _ => finding,
    }
}

/// The finding for a request that could not even be sent.
fn no_route(error: &Error) -> Option<Finding> {
    matches!(error, Error::Unanswered { sent: false, .. }).then(|| unreachable(error))
}

/// Why something could not be read.
struct Unread {
    error: Error,
    permission: String,
}

impl Unread {
    fn is_missing(&self) -> bool {
        self.error.is_not_found()
    }

    /// `missing` if Azure says that there is no such thing, and otherwise "could not check".
    fn or_missing(&self, missing: impl FnOnce() -> Finding) -> Finding {
        if self.is_missing() { missing() } else { self.finding() }
    }

    fn finding(&self) -> Finding {
        let fix = match self.error.is_forbidden() {
            true => format!("grant {} to this identity", self.permission),
            false => "run `peerpod-azure check` once Azure answers".to_owned(),
        };
        Finding::unknown(self.error.to_string(), fix)
    }
}
