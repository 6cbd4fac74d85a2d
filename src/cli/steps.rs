//! Prints the steps of `selftest` and `demo` as they happen, each with the time that it took.

use std::fmt::Display;
use std::time::Instant;

use anstyle::{AnsiColor, Style};

use super::output;
use crate::selftest::Progress;

pub struct Steps(Instant);

impl Steps {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// Leaves the time since the last step out of the next.
    pub fn restart(&mut self) {
        *self = Self::new();
    }

    fn print(&mut self, style: Style, step: &str, outcome: impl Display) {
        let seconds = std::mem::replace(&mut self.0, Instant::now()).elapsed().as_secs_f64();
        let outcome = output::line(&outcome.to_string());
        // A closed stdout must not keep a VM from being deleted.
        let _ = output::print(&format!("{seconds:7.3} s  {style}{step:<12}{style:#}  {outcome}\n"));
    }
}

impl Progress for Steps {
    fn done(&mut self, step: &str, outcome: impl Display) {
        self.print(Style::new().bold(), step, outcome);
    }

    fn failed(&mut self, step: &str, why: impl Display) {
        self.print(AnsiColor::Red.on_default().bold(), step, format_args!("FAILED: {why}"));
    }

    fn detail(&mut self, text: impl Display) {
        let dim = Style::new().dimmed();
        for line in output::lines(&text.to_string()).lines() {
            let _ = output::print(&format!("{:25}{dim}{line}{dim:#}\n", ""));
        }
    }
}
