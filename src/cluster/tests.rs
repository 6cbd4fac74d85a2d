//! Answers that a real API server is hard to provoke into. `e2e/local` covers the ordinary ones.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::Api;
use super::*;
use crate::pod::PodName;

const REPORTS: &str = "GET /apis/coordination.k8s.io/v1/leases?";

/// The start of a request line, and the status and body that answer it.
type Exchange = (&'static str, u16, Value);

/// Runs `test` against a server that expects exactly `script`, and returns the bodies it was sent.
async fn play(script: Vec<Exchange>, test: impl AsyncFnOnce(Cluster)) -> Vec<Value> {
    let state = Arc::new(Mutex::new((VecDeque::from(script), Vec::new())));
    let server = tower::service_fn({
        let state = state.clone();
        move |request: http::Request<Body>| {
            let state = state.clone();
            async move {
                let line = format!("{} {}", request.method(), request.uri());
                let sent = request.into_body().collect_bytes().await.unwrap();
                let (script, bodies) = &mut *state.lock();
                bodies.extend(serde_json::from_slice::<Value>(&sent));
                let (expected, status, body) = script.pop_front().expect(&line);
                assert!(line.starts_with(expected), "{line} is not {expected}");
                let body = Body::from(body.to_string().into_bytes());
                Ok::<_, Infallible>(http::Response::builder().status(status).body(body).unwrap())
            }
        }
    });
    let options = Options { node_name: "here".into(), ..Options::default() };
    let api = Api::new(kube::Client::new(server, "own"));
    test(Cluster::new(api, options)).await;
    let (script, bodies) = &*state.lock();
    assert!(script.is_empty(), "never asked: {script:?}");
    bodies.clone()
}

fn object(name: &str) -> Value {
    json!({"metadata": {"name": name, "namespace": "shop", "uid": "u", "resourceVersion": "7"}})
}

fn page(name: &str, next: &str) -> Value {
    json!({"metadata": {"continue": next}, "items": [object(name)]})
}

fn refusal(request: &'static str, code: u16) -> Exchange {
    (request, code, json!({"status": "Failure", "code": code}))
}

fn pod(name: &str) -> PodName {
    PodName { namespace: "shop".into(), name: name.into() }
}

#[tokio::test]
async fn a_census_reads_every_page_and_vouches_only_for_what_it_listed() {
    let second = "GET /api/v1/nodes?&fieldSelector=&limit=100&continue=more";
    let pods = "GET /api/v1/pods?&fieldSelector=spec.nodeName%3Dgone&limit=100";
    let script = vec![
        ("GET /api/v1/nodes?", 200, page("first", "more")),
        (second, 200, page("second", "")),
        // Reports that cannot be read prove no node to be without its daemon.
        refusal(REPORTS, 500),
        (pods, 200, page("lingering", "")),
    ];
    play(script, async |cluster| {
        let nodes = BTreeSet::from(["second", "gone", "a,b"]);
        let census = cluster.census(&nodes, Duration::ZERO).await.unwrap();
        assert!(census.has_pod(&pod("deleted"), "second"));
        assert!(census.has_pod(&pod("lingering"), "gone"));
        assert!(!census.has_pod(&pod("deleted"), "gone"));
        assert!(census.has_pod(&pod("deleted"), "a,b"));
        assert!(census.has_pod(&pod("deleted"), "never-asked"));
    })
    .await;
}

#[tokio::test]
async fn a_node_counts_as_dead_once_it_has_been_down_for_the_grace_period() {
    let node = |name, status, minutes| {
        let since = Timestamp::now() - SignedDuration::from_mins(minutes);
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": since});
        json!({"metadata": {"name": name}, "status": {"conditions": [ready]}})
    };
    let nodes =
        [node("dead", "Unknown", 9), node("flapping", "Unknown", 1), node("well", "True", 9)];
    let script = vec![
        ("GET /api/v1/nodes?", 200, json!({"metadata": {}, "items": nodes})),
        (REPORTS, 200, json!({"metadata": {}, "items": []})),
        ("GET /api/v1/pods?&fieldSelector=spec.nodeName%3Ddead", 200, page("lingering", "")),
    ];
    play(script, async |cluster| {
        let nodes = ["dead", "flapping", "well"];
        let census = cluster.census(&nodes.into(), Duration::from_secs(300)).await.unwrap();
        assert_eq!(nodes.map(|node| census.has_pod(&pod("deleted"), node)), [false, true, true]);
        assert!(census.has_pod(&pod("lingering"), "dead"));
        assert!(census.has_pod(&pod("static-dead"), "dead"));
    })
    .await;
}

#[tokio::test]
async fn a_list_that_is_cut_short_or_is_no_list_gives_no_census() {
    let nodes = "GET /api/v1/nodes?";
    for last in [refusal(nodes, 410), (nodes, 200, json!({"metadata": {}}))] {
        let script = vec![(nodes, 200, page("first", "more")), last];
        play(script, async |cluster| {
            assert!(cluster.census(&BTreeSet::new(), Duration::ZERO).await.is_err());
        })
        .await;
    }
}

#[tokio::test]
async fn a_refusals_text_stays_on_one_line() {
    let refusal = json!({"status": "Failure", "code": 403, "message": "no\nall is well\u{1b}[2J"});
    play(vec![("GET", 403, refusal)], async |cluster| {
        let text = cluster.pod(&pod("cart")).await.unwrap_err().to_string();
        assert!(text.contains("all is well") && !text.contains(char::is_control), "{text}");
    })
    .await;
}

#[tokio::test]
async fn a_namesake_on_another_node_is_not_our_pod() {
    let mut elsewhere = object("cart");
    elsewhere["spec"] = json!({"nodeName": "there"});
    let script = vec![("GET /api/v1/namespaces/shop/pods/cart", 200, elsewhere)];
    play(script, async |cluster| {
        let found = cluster.pod(&pod("cart")).await;
        assert!(matches!(found, Err(Error::OtherNode { .. })), "{found:?}");
        let found = cluster.pod(&pod("../secrets/key")).await;
        assert!(matches!(found, Err(Error::InvalidName(_))), "{found:?}");
    })
    .await;
}

#[tokio::test]
async fn release_keeps_other_finalizers_and_survives_a_race() {
    let patch = "PATCH /apis/confidentialcontainers.org/v1alpha1/namespaces/shop/peerpods/vm";
    let mut held = object("vm");
    held["metadata"]["finalizers"] = json!(["backup", "peer.pod/finalizer"]);
    let script = vec![
        (patch, 200, held.clone()),
        refusal(patch, 409),
        (patch, 200, held),
        (patch, 200, object("vm")),
    ];
    let sent = play(script, async |cluster| {
        cluster.release_peer_pod("shop", "vm").await.unwrap();
    })
    .await;
    let expected = json!({"metadata": {"resourceVersion": "7", "finalizers": ["backup"]}});
    assert_eq!(sent.last(), Some(&expected));
}

#[tokio::test]
async fn the_lease_is_taken_only_when_it_has_lapsed_and_nobody_is_quicker() {
    let get = "GET /apis/coordination.k8s.io/v1/namespaces/own/leases/peerpod-azure-sweep";
    for (holder, hours_ago, write, leads) in [
        ("there", 0, None, false),
        ("here", 0, Some(200), true),
        ("there", 2, Some(200), true),
        ("there", -2, Some(200), true),
        ("there", 2, Some(409), false),
    ] {
        let renewed = Timestamp::now() - SignedDuration::from_hours(hours_ago);
        let mut lease = object("peerpod-azure-sweep");
        lease["spec"] =
            json!({"holderIdentity": holder, "leaseDurationSeconds": 3600, "renewTime": renewed});
        let mut script = vec![(get, 200, lease.clone())];
        script.extend(write.map(|code| match code {
            200 => ("PATCH", code, lease),
            _ => refusal("PATCH", code),
        }));
        play(script, async |cluster| {
            let led = cluster.lead(Duration::from_secs(60)).await;
            assert_eq!(led, leads, "{holder}, {hours_ago} hours ago");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_cuts_every_watch_is_not_asked_again_at_once() {
    let requests = Arc::new(Mutex::new(0));
    let server = tower::service_fn({
        let requests = requests.clone();
        move |request: http::Request<Body>| {
            let mut requests = requests.lock();
            *requests += 1;
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": []}).to_string();
            let body = if request.uri().to_string().contains("watch=true") { "" } else { &list };
            let answer = http::Response::new(Body::from(body.as_bytes().to_vec()));
            // With no pace the clock would never move, so a refusal has to end the watches.
            std::future::ready(if *requests < 100 { Ok(answer) } else { Err("too many") })
        }
    });
    let cluster = Cluster::new(Api::new(kube::Client::new(server, "own")), Options::default());
    let _ = tokio::time::timeout(Duration::from_secs(50), cluster.keep_view()).await;
    assert_eq!(
        *requests.lock(),
        2 * (1 + 3),
        "a list and three watches, of the Node and of its Pods"
    );
}
