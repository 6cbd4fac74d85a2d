//! How many VMs the pods of one shape have lately wanted within one boot's time. No I/O.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::clock;

/// A peak is remembered this long for each of its pods, since a lone pod says little of the next.
const MEMORY_PER_POD: Duration = Duration::from_mins(20);
const LONGEST_MEMORY: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Arrivals {
    /// Those of the last boot's time.
    recent: VecDeque<Instant>,
    /// Each with the time at which it is forgotten.
    peaks: Vec<(usize, Instant)>,
}

impl Arrivals {
    /// A VM that is taken takes `boot` to replace, so pods within that time each need their own.
    pub fn note_pod(&mut self, boot: Duration) {
        self.recent.retain(|arrival| arrival.elapsed() < boot);
        self.recent.push_back(Instant::now());
        self.note_peak(self.recent.len());
    }

    pub fn note_peak(&mut self, pods: usize) {
        let memory = MEMORY_PER_POD.saturating_mul(pods as u32).min(LONGEST_MEMORY);
        let now = Instant::now();
        self.peaks.retain(|&(peak, until)| peak > pods && until > now);
        self.peaks.push((pods, now + clock::scaled(memory)));
    }

    pub fn peak(&self) -> usize {
        let remembered = self.peaks.iter().filter(|(_, until)| *until > Instant::now());
        remembered.map(|&(peak, _)| peak).max().unwrap_or(0)
    }
}
