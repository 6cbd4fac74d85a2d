//! Fallback between sizes and zones, and waiting for quota.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, advance};

use crate::azure::{Fit, Holder, Image, Owner, Parts, Placement, Shortage, Size};
use crate::cluster::Vcpus;
use crate::journal::v1::Billing;
use crate::pod::PodName;
use crate::vms::entry::{Entry, Key, Machine};
use crate::vms::progress::Progress;
use crate::vms::search::{Exhausted, Next, Refusal, Search, Terms};
use crate::vms::state::{Accepted, Deletion, State};
use crate::vms::unavailable::UnavailablePlacements;

const SECOND: Duration = Duration::from_secs(1);

/// `a2/1` is the size of 2 vCPUs in the family `a`, in zone 1. `a2/1*` is that as Spot.
fn placement(text: &str) -> Placement {
    let (name, zone) = text.trim_end_matches('*').split_once('/').unwrap();
    let (family, vcpus) = (Some(name[..1].to_owned()), name[1..].parse().unwrap());
    let size = Size { name: name.into(), family, vcpus, ..Size::default() };
    Placement { size, zone: Some(zone.into()), is_spot: text.ends_with('*') }
}

fn pod() -> Holder {
    Holder::Pod(PodName { namespace: "shop".into(), name: "web".into() })
}

fn vm(name: &str, at: &str, holder: Holder, state: State) -> Entry {
    let Placement { size, is_spot: spot, .. } = placement(at);
    let sandbox = name.parse().unwrap();
    let owner = Owner { cluster: None, cluster_uid: None, node: "n".into(), sandbox, holder };
    let key = Key { owner: Arc::new(owner), id: format!("/vms/{name}").parse().unwrap() };
    let machine = Machine {
        family: size.family,
        vcpus: size.vcpus,
        billing: Some(Billing { size: size.name, profile: "default".into(), spot }),
        has_data_disks: false,
        requested_at: Some(Instant::now()),
    };
    Entry { machine, ..Entry::new(key, state, false) }
}

fn warm(name: &str, at: &str) -> Entry {
    let accepted = Accepted { parts: Parts::default(), has_stray_put: false };
    vm(name, at, Holder::Pool, State::Warm(accepted))
}

fn leaving(name: &str, at: &str) -> Entry {
    vm(name, at, pod(), State::Deleting(Deletion::at(Timestamp::UNIX_EPOCH)))
}

fn kept(name: &str, due: i64) -> Entry {
    let deletion = Deletion::at(Timestamp::constant(due, 0));
    vm(name, "a2/1", pod(), State::Kept { until: Instant::now(), deletion })
}

fn keys(vms: &[&Entry]) -> Vec<Key> {
    vms.iter().map(|vm| vm.key.clone()).collect()
}

fn refusal(shortage: Shortage) -> Refusal<'static> {
    Refusal { shortage, code: "Short", deficit: None, text: "no" }
}

/// What a node's searches share.
struct Node {
    holder: Holder,
    image: Image,
    unavailable: UnavailablePlacements,
}

impl Node {
    fn new(holder: Holder) -> Self {
        let image = "/CommunityGalleries/g/Images/i".parse().unwrap();
        Self { holder, image, unavailable: UnavailablePlacements::default() }
    }

    fn search<'a>(&'a self, progress: &'a Progress, fit: &str) -> Result<Search<'a>, Exhausted> {
        let Self { holder, image, unavailable } = self;
        let terms = Terms { holder, profile: "default", image, disks: &[], unavailable, progress };
        Search::new(terms, Fit { placements: placements(fit), left_out: Vec::new() })
    }

    /// All that one search asks for, while Azure answers as `shortage` says.
    fn asks(&self, fit: &str, shortage: impl Fn(&Placement) -> Option<Shortage>) -> Vec<Placement> {
        let (progress, mut asked) = (Progress::default(), Vec::new());
        let Ok(mut search) = self.search(&progress, fit) else { return asked };
        loop {
            asked.push(search.placement().clone());
            let Some(shortage) = shortage(search.placement()) else {
                self.unavailable.note_success(search.candidate(), Instant::now());
                return asked;
            };
            if search.after(refusal(shortage), &[]) != Ok(Next::Ask) {
                return asked;
            }
        }
    }
}

fn placements(list: &str) -> Vec<Placement> {
    list.split_whitespace().map(placement).collect()
}

#[tokio::test(start_paused = true)]
async fn each_shortage_skips_what_it_implies_and_the_next_pod_goes_straight_there() {
    const FIT: &str = "a2/1 a2/2 a4/1 b2/1";
    for (shortage, first) in [
        (Shortage::Capacity, "a2/1 a2/2 a4/1 b2/1"),
        (Shortage::Denied, "a2/1 a2/2 a4/1 b2/1"),
        (Shortage::FamilyQuota, "a2/1 b2/1"),
        (Shortage::Mismatch, "a2/1 a4/1 b2/1"),
    ] {
        let node = Node::new(pod());
        let azure = |it: &Placement| it.size.name.starts_with('a').then_some(shortage);
        assert_eq!(node.asks(FIT, azure), placements(first), "{shortage:?}");
        assert_eq!(node.asks(FIT, azure), placements("b2/1"), "{shortage:?}");
        advance(180 * SECOND).await;
        let lasts = shortage == Shortage::Mismatch;
        assert_eq!(node.asks(FIT, |_| None), placements(if lasts { "b2/1" } else { "a2/1" }));
    }
}

#[tokio::test(start_paused = true)]
async fn when_everything_is_skipped_azure_is_still_asked_but_rarely() {
    let (node, mut asked) = (Node::new(pod()), 0);
    for _ in 0..60 {
        asked += node.asks("a2/1 a4/1", |_| Some(Shortage::RegionalQuota)).len();
        advance(SECOND).await;
    }
    assert_eq!(asked, 6);
    for _ in 0..2 {
        assert_eq!(node.asks("a2/1", |_| None).len(), 1, "one success ends the skipping");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_denies_every_placement_fails_each_pod_in_azures_own_words() {
    let node = Node::new(pod());
    assert_eq!(node.asks("a2/1 b2/1", |_| Some(Shortage::Denied)).len(), 2);
    for _ in 0..2 {
        let progress = Progress::default();
        let mut search = node.search(&progress, "a2/1 b2/1").unwrap();
        assert_eq!(search.after(refusal(Shortage::Denied), &[]), Ok(Next::Fail));
    }
}

#[tokio::test(start_paused = true)]
async fn the_pool_falls_back_by_zone_alone_and_takes_nobodys_quota() {
    let asked = Node::new(Holder::Pool).asks("a2/1 a2/2 a4/1", |_| Some(Shortage::Capacity));
    assert_eq!(asked, placements("a2/1 a2/2"));

    let (node, progress) = (Node::new(Holder::Pool), Progress::default());
    let vms = [leaving("old", "a2/1"), warm("w", "a2/1")];
    let next = node.search(&progress, "a2/1").unwrap().after(refusal(Shortage::FamilyQuota), &vms);
    assert!(next.is_err(), "{next:?}");
}

#[tokio::test(start_paused = true)]
async fn quota_comes_from_deletions_then_from_the_newest_warm_vms_then_from_the_oldest_kept() {
    let (old, older, newer) = (leaving("old", "a2/1"), kept("k1", 1), kept("k2", 2));
    let mut pool = Vec::new();
    for name in ["w1", "w2", "w3"] {
        pool.push(warm(name, "a2/1"));
        advance(SECOND).await;
    }
    let [w1, w2, w3] = [&pool[0], &pool[1], &pool[2]];
    for (vms, expected) in [
        (vec![&newer, w1, &old], Next::WaitFor(keys(&[&old]))),
        (vec![&newer, w3, w1, w2], Next::TakeQuotaOf(keys(&[w3, w2]))),
        (vec![&newer, &older], Next::TakeQuotaOf(keys(&[&older]))),
    ] {
        let (node, progress) = (Node::new(pod()), Progress::default());
        let mut search = node.search(&progress, "a4/1 b4/1").unwrap();
        let vms = Vec::from_iter(vms.into_iter().cloned());
        assert_eq!(search.after(refusal(Shortage::FamilyQuota), &vms), Ok(expected));
        assert_eq!(*search.placement(), placement("a4/1"));
    }
}

#[tokio::test(start_paused = true)]
async fn after_one_wait_only_warm_vms_are_worth_another() {
    let (node, progress) = (Node::new(pod()), Progress::default());
    let mut search = node.search(&progress, "a2/1 b2/1").unwrap();
    let (old, idle) = (leaving("old", "a2/1"), warm("w", "a2/1"));
    let mut next = |vms: &[Entry]| search.after(refusal(Shortage::FamilyQuota), vms).unwrap();
    assert_eq!(next(&[old.clone(), idle.clone()]), Next::WaitFor(keys(&[&old])));
    assert_eq!(next(&[old.clone(), idle.clone()]), Next::TakeQuotaOf(keys(&[&idle])));
    assert_eq!(next(&[old, kept("k", 1)]), Next::Ask);
}

#[tokio::test(start_paused = true)]
async fn no_vm_gives_way_in_vain() {
    let unrequested = vm("w", "a2/1", Holder::Pool, State::Named);
    let promised = Entry { is_promised: true, ..warm("w", "a2/1") };
    for (fit, shortage, vm, why) in [
        ("a2/1 b2/1", Shortage::FamilyQuota, promised, "another pod waits for it"),
        ("a2/1 b2/1", Shortage::FamilyQuota, warm("w", "c2/1"), "it is of another family"),
        ("a2/1 b1/1", Shortage::RegionalQuota, warm("w", "a2/1*"), "Spot has its own quota"),
        ("a2/1 b2/1", Shortage::FamilyQuota, unrequested, "it holds no quota"),
        ("a2/1 b2/1", Shortage::Capacity, warm("w", "a2/1"), "quota is not what is short"),
        ("a2/1* a2/1", Shortage::RegionalQuota, warm("w", "a2/1*"), "a regular VM will do"),
    ] {
        let (node, progress) = (Node::new(pod()), Progress::default());
        let next = node.search(&progress, fit).unwrap().after(refusal(shortage), &[vm]);
        assert_eq!(next, Ok(Next::Ask), "{why}");
    }
}

#[tokio::test(start_paused = true)]
async fn where_azure_says_what_is_missing_just_that_gives_way_and_only_if_it_is_enough() {
    let vms = [warm("w1", "a2/1"), warm("w2", "a2/1"), kept("k", 1)];
    let [w1, w2, k] = vms.each_ref();
    let others = Vcpus { family: Some("a".into()), spot: false, count: 2 };
    for (deficit, expected) in [
        (1, Next::TakeQuotaOf(keys(&[w2]))),
        (6, Next::TakeQuotaOf(keys(&[w2, w1, k]))),
        (8, Next::AskOtherNodes { wanted: others, own: keys(&[w2, w1, k]) }),
    ] {
        let (node, progress) = (Node::new(pod()), Progress::default());
        let mut search = node.search(&progress, "a8/1 b8/1").unwrap();
        let refusal = || Refusal { deficit: Some(deficit), ..refusal(Shortage::FamilyQuota) };
        assert_eq!(search.after(refusal(), &vms), Ok(expected));
        if deficit == 8 {
            assert_eq!(search.after(refusal(), &vms), Ok(Next::Ask), "they are asked once");
        }
    }
}
