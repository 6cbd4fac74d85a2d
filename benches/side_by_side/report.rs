//! The table: each figure for each daemon.

use crate::contender::Who;
use crate::life::Guest;
use crate::{LATENCY_RUNS, Results, Trial, crowd};

/// A label, and where its figure comes from.
type Row = (String, Trial, &'static str);

#[rustfmt::skip]
fn rows() -> Vec<Row> {
    let (early, late, hundred) = (Trial::Life(Guest::Early), Trial::Life(Guest::Late), Trial::Crowd(100));
    let fixed = [
        ("CreateVM to a pod that answers, with a pool: median, s", Trial::Warm, "median"),
        ("The same: p99, s", Trial::Warm, "p99"),
        ("Ten at once on a pool of ten: median, s", Trial::Warm, "together median"),
        ("The same: slowest, s", Trial::Warm, "together slowest"),
        ("The guest's set-up, added to a cold start: median, ms", Trial::Setup, "median"),
        ("The same: slowest, ms", Trial::Setup, "slowest"),
        ("Guest listening to StartVM returning, early guest: median, s", early, "ready median"),
        ("The same: p99, s", early, "ready p99"),
        ("Guest listening to StartVM returning, late guest: median, s", late, "ready median"),
        ("The same: p99, s", late, "ready p99"),
        ("StartVM to the PUT: p99, ms", early, "put p99"),
        ("StopVM beyond Azure's answer: p99, ms", early, "stop p99"),
        ("ARM requests for a pod's life, early guest: mean", early, "requests"),
        ("429s among all pods' requests", early, "throttled"),
        ("ARM requests for a pod's life, late guest: mean", late, "requests"),
        ("429s among all pods' requests", late, "throttled"),
        ("CPU time for a pod's life, ms", early, "cpu"),
        ("PSS, idle, MiB", hundred, "idle"),
        ("Of that, not backed by a file", hundred, "idle anonymous"),
        ("PSS with 100 pods, MiB", hundred, "busy"),
        ("Of that, not backed by a file", hundred, "busy anonymous"),
        ("32 KiB reads, MiB per CPU second", Trial::Throughput, "rate"),
        ("Burst of 100: pods that failed", Trial::Burst, "failed"),
        ("Of those, because of a 429", Trial::Burst, "failed by 429"),
        ("Burst of 100: last pod up, s", Trial::Burst, "last"),
        ("Burst of 100: 429s", Trial::Burst, "throttled"),
    ];
    let mut rows = Vec::from(fixed.map(|(label, trial, figure)| (label.into(), trial, figure)));
    for run in 1..=LATENCY_RUNS {
        rows.push((format!("Latency added to a small call, run {run}: median, µs"), Trial::Latency(run), "added"));
    }
    for (figure, label) in [("cpu", "CPU time per pod, ms"), ("memory", "Memory per pod, KiB")] {
        rows.extend(crowd::SIZES.map(|pods| (format!("{pods} pods: {label}"), Trial::Crowd(pods), figure)));
    }
    for (is_sweeper, who) in [(false, "a node"), (true, "the sweeping node")] {
        for (figure, label) in [("lists", "pages of VM lists"), ("reads", "other ARM requests"), ("api", "API server requests")] {
            rows.push((format!("An hour of {who} among 500: {label}"), Trial::Hour { is_sweeper }, figure));
        }
    }
    rows
}

/// Three significant digits.
fn number(value: f64) -> String {
    let decimals = match value.abs() {
        _ if value.fract() == 0.0 => 0,
        100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

pub fn print(results: &Results) {
    println!("| Figure | peerpod-azure | Upstream, given an SSH key | Upstream's default |");
    println!("|---|--:|--:|--:|");
    for (label, trial, figure) in rows() {
        let [ours, with_key, default] =
            [Who::Ours, Who::UpstreamWithKey, Who::Upstream].map(|who| {
                let value = results.get(&(trial, who)).and_then(|figures| figures.get(figure));
                value.copied().map_or_else(String::new, number)
            });
        if !ours.is_empty() {
            println!("| {label} | {ours} | {with_key} | {default} |");
        }
    }
}
