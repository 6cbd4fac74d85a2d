//! The table: each figure for each daemon, its target, and whether that is met.

use crate::contender::Who;
use crate::life::Guest;
use crate::{Results, Trial, crowd};

enum Target {
    AtMost(f64),
    /// At most one part in this many of upstream's.
    PartOfUpstream(f64),
    TimesUpstream(f64),
    /// At most a tenth above our own figure in that trial, which allows for noise.
    NoMoreThanIn(Trial),
}

/// A label, where its figure comes from, and its targets.
type Row = (String, Trial, &'static str, Vec<Target>);

#[rustfmt::skip]
fn rows() -> Vec<Row> {
    use Target::{AtMost, NoMoreThanIn, PartOfUpstream, TimesUpstream};
    let (early, late, hundred) = (Trial::Life(Guest::Early), Trial::Life(Guest::Late), Trial::Crowd(100));
    let fixed = [
        ("Guest listening to StartVM returning, early guest: median, s", early, "ready median", vec![AtMost(0.25), PartOfUpstream(10.0)]),
        ("The same: p99, s", early, "ready p99", vec![AtMost(0.5)]),
        ("Guest listening to StartVM returning, late guest: median, s", late, "ready median", vec![AtMost(0.25), PartOfUpstream(10.0)]),
        ("The same: p99, s", late, "ready p99", vec![AtMost(0.5)]),
        ("StartVM to the PUT: p99, ms", early, "put p99", vec![AtMost(20.0)]),
        ("StopVM beyond Azure's answer: p99, ms", early, "stop p99", vec![AtMost(100.0)]),
        ("ARM requests for a pod's life, early guest: mean", early, "requests", vec![AtMost(24.0)]),
        ("429s among all pods' requests", early, "throttled", vec![AtMost(0.0)]),
        ("ARM requests for a pod's life, late guest: mean", late, "requests", vec![AtMost(24.0)]),
        ("429s among all pods' requests", late, "throttled", vec![AtMost(0.0)]),
        ("CPU time for a pod's life, ms", early, "cpu", vec![PartOfUpstream(20.0)]),
        ("Resident memory, idle, MiB", hundred, "idle", vec![PartOfUpstream(3.0)]),
        ("Of that, not backed by a file", hundred, "idle anonymous", vec![]),
        ("Resident memory with 100 pods, MiB", hundred, "busy", vec![PartOfUpstream(3.0)]),
        ("Of that, not backed by a file", hundred, "busy anonymous", vec![]),
        ("Latency added to a small call: median, µs", Trial::Latency, "added", vec![PartOfUpstream(2.0)]),
        ("32 KiB reads, MiB per CPU second", Trial::Throughput, "rate", vec![TimesUpstream(2.0)]),
        ("Burst of 100: pods that failed", Trial::Burst, "failed", vec![AtMost(0.0)]),
        ("Of those, because of a 429", Trial::Burst, "failed by 429", vec![]),
        ("Burst of 100: last pod up, s", Trial::Burst, "last", vec![AtMost(1.3 * crowd::LEAST)]),
        ("Burst of 100: 429s", Trial::Burst, "throttled", vec![]),
    ];
    let mut rows = Vec::from(fixed.map(|(label, trial, figure, targets)| (label.into(), trial, figure, targets)));
    for (figure, label) in [("cpu", "CPU time per pod, ms"), ("memory", "Memory per pod, KiB")] {
        for (at, pods) in crowd::SIZES.into_iter().enumerate() {
            let smaller = at.checked_sub(1).map(|at| NoMoreThanIn(Trial::Crowd(crowd::SIZES[at])));
            let limit = (figure == "memory" && pods == 100).then_some(AtMost(256.0));
            let targets = limit.into_iter().chain(smaller).collect();
            rows.push((format!("{pods} pods: {label}"), Trial::Crowd(pods), figure, targets));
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
    println!(
        "| Figure | peerpod-azure | Upstream, given an SSH key | Upstream's default | Target |"
    );
    println!("|---|--:|--:|--:|---|");
    for (label, trial, figure, targets) in rows() {
        let measured = |trial, who| results.get(&(trial, who)).map(|figures| figures[figure]);
        let Some(ours) = measured(trial, Who::Ours) else {
            continue;
        };
        let (with_key, default) =
            (measured(trial, Who::UpstreamWithKey), measured(trial, Who::Upstream));
        let upstream = default.or(with_key);
        let verdicts = targets.iter().map(|target| {
            let (text, met) = match *target {
                Target::AtMost(most) => (format!("≤ {}", number(most)), Some(ours <= most)),
                Target::PartOfUpstream(n) => {
                    (format!("≤ 1/{n} of upstream"), upstream.map(|theirs| ours * n <= theirs))
                }
                Target::TimesUpstream(n) => {
                    (format!("≥ {n} × upstream"), upstream.map(|theirs| ours >= n * theirs))
                }
                Target::NoMoreThanIn(other) => {
                    ("no growth".into(), measured(other, Who::Ours).map(|less| ours <= 1.1 * less))
                }
            };
            match met {
                Some(true) => format!("{text}: met"),
                Some(false) => format!("{text}: **missed**"),
                None => text,
            }
        });
        let verdicts = Vec::from_iter(verdicts).join("; ");
        let [with_key, default] =
            [with_key, default].map(|value| value.map_or_else(String::new, number));
        println!("| {label} | {} | {with_key} | {default} | {verdicts} |", number(ours));
    }
}
