//! Profiles: which settings a pod's VM is made with, by the pod's namespace.

mod options;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::info;

pub use self::options::{ANNOTATION, DEFAULT, Options};
use crate::azure::{self, Azure, preflight};
use crate::pod::{Code, Manifest};
use crate::problem::{Debounce, Problem};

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
        let default_is_hidden = self.others.iter().any(|it| it.options.matches("*"));
        let named = self.others.iter().filter(|it| !it.options.namespaces.is_empty());
        let reachable = (!default_is_hidden).then_some(&self.default).into_iter().chain(named);
        reachable.filter(|profile| profile.options.allows_pods)
    }

    /// Those that a pod of `namespace` may have. It gets the first, unless it names another.
    pub fn of(&self, namespace: &str) -> Vec<&Arc<Profile>> {
        let matching =
            Vec::from_iter(self.others.iter().filter(|it| it.options.matches(namespace)));
        if matching.is_empty() { vec![&self.default] } else { matching }
    }

    /// Why `profile` takes no pods, if it does not. Asking has it checked again soon.
    pub fn refusal_by(&self, profile: &Profile) -> Option<String> {
        let Problem { message, .. } = profile.problem().filter(|it| it.refuses_pods)?;
        self.turned_away.notify_one();
        Some(format!(
            "the profile {} takes no pods until its preflight passes: {message}",
            profile.name()
        ))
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
            let is_taken = |it: &String| {
                self.others[..index].iter().any(|earlier| earlier.options.matches(it))
            };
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
        let incomplete = self.all().filter(|profile| {
            let Options { guest, allowed_differences, .. } = &profile.options;
            guest.initdata.as_ref().is_some_and(|it| !it.has_aa_config())
                && !allowed_differences.contains(&Code::InitdataIncomplete)
        });
        let incomplete = incomplete.map(|profile| {
            format!(
                "the INITDATA of the profile {} has no \"aa.toml\" under [data], so pods that bring \
                 none of their own are refused; add \"aa.toml\" = \"\" there",
                profile.name()
            )
        });
        hidden.chain(incomplete).collect()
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

    pub fn problem(&self) -> Option<Problem> {
        self.preflights.lock().problem()
    }

    fn has_passed(&self) -> bool {
        self.preflights.lock().is_clear()
    }
}
