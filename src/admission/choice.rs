//! Which of its namespace's profiles a pod gets.

use crate::pod::Manifest;
use crate::profile::{ANNOTATION, Options};

pub struct Choice<'a> {
    /// Those of the pod's namespace, in order. Never empty.
    pub(super) matching: Vec<&'a Options>,
    /// The one that the pod names, or else the first.
    pub index: usize,
}

impl<'a> Choice<'a> {
    pub fn new(matching: Vec<&'a Options>, manifest: Option<&Manifest>) -> Self {
        let asked = manifest.and_then(|it| it.annotation(ANNOTATION));
        let is_asked_for = |it: &&Options| asked.is_some_and(|n| n.eq_ignore_ascii_case(&it.name));
        Self { index: matching.iter().position(is_asked_for).unwrap_or(0), matching }
    }

    pub fn profile(&self) -> &'a Options {
        self.matching[self.index]
    }

    pub(super) fn first(&self) -> &'a Options {
        self.matching[0]
    }

    /// A profile whose guard stands against the pod. Those of the first bind whichever it names.
    pub(super) fn objector(&self, objects: impl Fn(&Options) -> bool) -> Option<&'a Options> {
        [self.first(), self.profile()].into_iter().find(|profile| objects(profile))
    }
}
