//! When a node may ask Azure for its next warm VM. No I/O.
//!
//! Nodes share a subscription's tokens and know nothing of each other. Each answer says how many
//! are left, so each node slows down as they run low, and the last ones stay for pods.

use std::time::Duration;

use tokio::time::Instant;

use crate::clock;

/// ARM's whole bucket of writes.
const PLENTY: u32 = 200;
/// The gap when none is left. At that pace 300 nodes ask for what Compute grants a subscription.
const LONGEST_GAP: Duration = Duration::from_secs(36);
/// An unanswered request has told nothing of the tokens yet.
const MOST_UNANSWERED: usize = 2;

#[derive(Default)]
pub struct Pace {
    /// The last refill, and the longest gap after it.
    last: Option<(Instant, Duration)>,
}

impl Pace {
    /// `tokens` is how many more VMs Azure last said could be asked for, if it has said.
    pub fn is_due(&self, tokens: Option<u32>, unanswered: usize) -> bool {
        let spent = PLENTY.saturating_sub(tokens.unwrap_or(PLENTY));
        let gap = |longest: Duration| longest * spent.pow(2) / PLENTY.pow(2);
        unanswered < MOST_UNANSWERED
            && self.last.is_none_or(|(at, longest)| at.elapsed() >= gap(longest))
    }

    pub fn note_refill(&mut self) {
        self.last = Some((Instant::now(), clock::scaled(clock::jittered(LONGEST_GAP))));
    }
}
