//! Profiles: which settings a pod's VM is made with, by the pod's namespace.

mod options;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::info;

pub use self::options::{DEFAULT, Options};
use crate::azure::{self, Azure, preflight};
use crate::pod::Manifest;
use crate::printable::shorten;
use crate::problem::{Debounce, Problem};
use crate::wildcard;

/// Picks among the profiles of the pod's namespace.
pub const ANNOTATION: &str = "peerpod-azure/profile";

pub struct Profile {
    pub options: Options,
    pub azure: Azure,
    preflights: Mutex<Debounce>,
}

/// The default profile, and the others in the order of their file.
#[derive(Clone)]
pub struct Profiles {
    default: Arc<Profile>,
    others: Arc<[Arc<Profile>]>,
    turned_away: Arc<Notify>,
}

/// Why a pod gets no VM.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the annotation {ANNOTATION} names {asked:?}, which is not a profile of the namespace \
         {namespace}; name one of: {allowed}"
    )]
    NotItsProfile { asked: String, namespace: String, allowed: String },
    #[error(
        "{0}, and the daemon cannot read the Pod; it needs the API server, and leave to get pods"
    )]
    PodUnread(String),
    #[error("this namespace may not run peer pods: its profile {0} has PEERPODS_ALLOWED=false")]
    NotAllowed(String),
    #[error(
        "the pod brings its own initdata, and its profile {0} has ALLOW_POD_INITDATA=false; remove \
         the annotation cc_init_data"
    )]
    OwnInitdata(String),
    #[error(
        "the pod does not request kata.peerpods.io/vm, and its profile {0} has \
         REQUIRE_VM_RESOURCE=true; give a container `resources: {{limits: {{kata.peerpods.io/vm: 1}}}}`"
    )]
    NoVmResource(String),
    #[error("the profile {0} takes no pods until its preflight passes: {1}")]
    Broken(String, String),
}

impl Profiles {
    pub fn new(default: Options, others: Vec<Options>) -> Result<Self, azure::Error> {
        let azure = Azure::new(default.azure.clone(), others.iter().map(|it| &it.azure))?;
        let profile = |options: Options| {
            let azure = azure.with(options.azure.clone());
            Arc::new(Profile { options, azure, preflights: Mutex::default() })
        };
        let others = others.into_iter().map(profile).collect();
        Ok(Self { default: profile(default), others, turned_away: Arc::default() })
    }

    pub fn default(&self) -> &Arc<Profile> {
        &self.default
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Profile>> + Clone {
        std::iter::once(&self.default).chain(&*self.others)
    }

    /// Those that some pod can get.
    pub fn open(&self) -> impl Iterator<Item = &Arc<Profile>> {
        let default_is_hidden = self.others.iter().any(|it| it.matches("*"));
        let named = self.others.iter().filter(|it| !it.options.namespaces.is_empty());
        let reachable = (!default_is_hidden).then_some(&self.default).into_iter().chain(named);
        reachable.filter(|profile| profile.options.allows_pods)
    }

    /// Those that a pod of `namespace` may have. It gets the first, unless it names another.
    pub fn of(&self, namespace: &str) -> Vec<&Arc<Profile>> {
        let matching = Vec::from_iter(self.others.iter().filter(|it| it.matches(namespace)));
        if matching.is_empty() { vec![&self.default] } else { matching }
    }

    /// The profile of a pod that passes its guards. `manifest` is `None` if the Pod cannot be read.
    pub fn choose(
        &self,
        namespace: &str,
        manifest: Option<&Manifest>,
        has_initdata: bool,
    ) -> Result<Arc<Profile>, Refusal> {
        let matching = self.of(namespace);
        let names = || Vec::from_iter(matching.iter().map(|it| it.name())).join(", ");
        if manifest.is_none() && matching.len() > 1 {
            let why = format!("the pod's annotation may choose between the profiles {}", names());
            return Err(Refusal::PodUnread(why));
        }
        let asked = manifest.and_then(|manifest| manifest.annotation(ANNOTATION));
        let is_asked_for =
            |it: &&&Arc<Profile>| asked.is_none_or(|name| name.eq_ignore_ascii_case(it.name()));
        let profile = matching.iter().find(is_asked_for).ok_or_else(|| Refusal::NotItsProfile {
            asked: shorten(asked.unwrap_or_default(), 80),
            namespace: namespace.to_owned(),
            allowed: names(),
        })?;
        let admitted = profile.admit(manifest, has_initdata);
        if let Err(Refusal::Broken(..)) = admitted {
            self.turned_away.notify_one();
        }
        admitted.map(|()| Arc::clone(profile))
    }

    /// Returns once a pod has been refused because its profile is broken.
    pub async fn has_turned_a_pod_away(&self) {
        self.turned_away.notified().await;
    }

    /// What is odd about the profiles, though not wrong.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |(index, profile): (usize, &Arc<Profile>)| {
            let (name, patterns) = (profile.name(), &profile.options.namespaces);
            // As text, a pattern matches another exactly when all that it stands for does.
            let is_taken =
                |it: &String| self.others[..index].iter().any(|earlier| earlier.matches(it));
            if patterns.is_empty() {
                Some(format!("no namespace can reach the profile {name}: give it `namespaces`"))
            } else {
                patterns.iter().all(is_taken).then(|| {
                    format!(
                        "no namespace reaches the profile {name} unless a pod's annotation \
                         {ANNOTATION} names it, because earlier profiles match all its namespaces; \
                         move it up if that is not meant"
                    )
                })
            }
        };
        let hidden = self.others.iter().enumerate().filter_map(warning);
        hidden.chain(self.escapes()).collect()
    }

    /// A guard binds the pods of its profile, and a pod may choose a later one that matches too.
    fn escapes(&self) -> impl Iterator<Item = String> {
        self.others.iter().enumerate().filter_map(|(index, profile)| {
            let (guard, later) = self.others[index + 1..].iter().find_map(|later| {
                let guard = profile.options.guard_lacking_in(&later.options)?;
                (profile.covers_any_of(later) || later.covers_any_of(profile))
                    .then_some((guard, later.name()))
            })?;
            Some(format!(
                "a pod of the profile {} can escape its {guard} by naming the profile {later} in \
                 the annotation {ANNOTATION}; set that in {later} too, or keep their namespaces apart",
                profile.name()
            ))
        })
    }

    /// Runs and logs the first preflight of every profile. Returns how many requests it took.
    pub async fn check(&self) -> u32 {
        let reports = preflight::run(&Vec::from_iter(self.all().map(|it| &it.azure))).await;
        for (profile, report) in self.all().zip(&reports) {
            report.log(Some(profile.name()).filter(|name| *name != DEFAULT));
            *profile.preflights.lock() = Debounce::certain(report.problem());
        }
        reports.first().map_or(0, |report| report.requests)
    }

    /// Runs the preflight again, for all or for those that failed it last time, and logs what has
    /// changed. Returns how many requests it took.
    pub async fn recheck(&self, only_failed: bool) -> u32 {
        let due = Vec::from_iter(self.all().filter(|it| !only_failed || !it.has_passed()));
        let reports = preflight::run(&Vec::from_iter(due.iter().map(|it| &it.azure))).await;
        for (profile, report) in due.into_iter().zip(&reports) {
            let before = profile.problem().map(|problem| problem.reason);
            report.add_to(&mut profile.preflights.lock());
            match profile.problem() {
                Some(now) if before != Some(now.reason) => report.log(Some(profile.name())),
                None if before.is_some() => {
                    info!(
                        "the preflight passes: taking new pods of the profile {}",
                        profile.name()
                    );
                }
                _ => {}
            }
        }
        reports.first().map_or(0, |report| report.requests)
    }

    /// Whether one has a problem that has not lasted long enough to count.
    pub fn are_in_doubt(&self) -> bool {
        self.all().any(|profile| !profile.has_passed() && profile.problem().is_none())
    }

    /// Why no pod at all could start, if every profile that takes pods has a problem.
    pub fn problem(&self) -> Option<Problem> {
        let problems: Vec<_> =
            self.open().map(|it| Some((it.name(), it.problem()?))).collect::<Option<_>>()?;
        let refuses_pods = problems.iter().all(|(_, problem)| problem.refuses_pods);
        let (name, Problem { reason, message, .. }) = problems.into_iter().next()?;
        let message = if name == DEFAULT { message } else { format!("profile {name}: {message}") };
        Some(Problem { reason, message, refuses_pods })
    }

    /// Why the daemon refuses every pod, if it does.
    pub fn refusal(&self) -> Option<String> {
        self.problem().filter(|it| it.refuses_pods).map(|it| it.message)
    }
}

impl Profile {
    pub fn name(&self) -> &str {
        &self.options.name
    }

    /// The tags that a pod's labels give its VM.
    pub fn tags(&self, manifest: Option<&Manifest>) -> BTreeMap<String, String> {
        let tag = |label: &String| {
            Some((azure::tag_name(label), manifest?.metadata.labels.get(label)?.clone()))
        };
        self.options.tag_labels.iter().filter_map(tag).collect()
    }

    fn matches(&self, namespace: &str) -> bool {
        self.options.namespaces.iter().any(|pattern| wildcard::matches(pattern, namespace))
    }

    fn covers_any_of(&self, other: &Self) -> bool {
        other.options.namespaces.iter().any(|pattern| self.matches(pattern))
    }

    pub fn problem(&self) -> Option<Problem> {
        self.preflights.lock().problem()
    }

    fn has_passed(&self) -> bool {
        self.preflights.lock().is_clear()
    }

    fn admit(&self, manifest: Option<&Manifest>, has_initdata: bool) -> Result<(), Refusal> {
        let (options, name) = (&self.options, self.name().to_owned());
        if !options.allows_pods {
            return Err(Refusal::NotAllowed(name));
        }
        if has_initdata && !options.allows_pod_initdata {
            return Err(Refusal::OwnInitdata(name));
        }
        match manifest.map(|manifest| manifest.spec.vms_counted() > 0) {
            _ if !options.requires_vm_resource => {}
            None => {
                let why = format!("the profile {name} has REQUIRE_VM_RESOURCE=true");
                return Err(Refusal::PodUnread(why));
            }
            Some(false) => return Err(Refusal::NoVmResource(name)),
            Some(true) => {}
        }
        let problem = self.problem().filter(|it| it.refuses_pods);
        problem.map_or(Ok(()), |it| Err(Refusal::Broken(name, it.message)))
    }
}
