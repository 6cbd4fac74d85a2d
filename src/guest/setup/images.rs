//! Gives the data hub back the images that a warm VM has pulled and then covered.

use crate::pod::{IMAGE_COVER, IMAGE_STORE, Step, StepName};

/// A VM that has pulled nothing has no cover, and what is mounted there is then its scratch disk.
pub fn step() -> Step {
    let script = format!(
        "while read -r source target _; do
    [ \"$source $target\" != '{IMAGE_COVER} {IMAGE_STORE}' ] || exec umount {IMAGE_STORE}
done </proc/self/mounts
"
    );
    Step::new(StepName::Images, script)
}
