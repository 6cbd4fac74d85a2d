//! A VM and its owner, to and from the journal's format.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::state::{Accepted, Deletion, State, WATCH};
use crate::azure::{Holder, Owner, Parts, ResourceId};
use crate::clock;
use crate::journal::v1;
use crate::pod::PodName;

/// A record for `owner` with nothing in it yet.
pub fn empty_record(owner: &Owner) -> v1::Record {
    let Owner { cluster, cluster_uid, node, sandbox, holder } = owner.clone();
    let PodName { namespace, name } = holder.name().clone();
    let pod = v1::PodName { namespace, name };
    let owner = v1::Owner { cluster, cluster_uid, node, sandbox: sandbox.to_string(), pod };
    v1::Record { version: v1::VERSION, owner, ..v1::Record::default() }
}

pub fn read_owner(owner: &v1::Owner) -> Result<Owner, String> {
    let v1::Owner { cluster, cluster_uid, node, sandbox, pod } = owner.clone();
    let sandbox = sandbox.parse().map_err(|error| format!("{error}"))?;
    let holder = Holder::named(PodName { namespace: pod.namespace, name: pod.name });
    Ok(Owner { cluster, cluster_uid, node, sandbox, holder })
}

pub(super) fn write_vm(id: &ResourceId, family: Option<String>, state: &State) -> v1::Vm {
    let named = v1::Vm { id: id.to_string(), family, ..v1::Vm::default() };
    match state {
        State::Named => named,
        State::InDoubt => v1::Vm { in_doubt: true, ..named },
        State::Booting(vm) | State::Warm(vm) | State::InUse(vm, _) => v1::Vm {
            parts: vec![write_parts(&vm.parts)],
            in_doubt: vm.has_stray_put,
            update: state.update().cloned(),
            ..named
        },
        State::Kept { deletion, .. }
        | State::Deleting(deletion)
        | State::DeleteAccepted(deletion)
        | State::PartsLeft(deletion)
        | State::Watched(deletion) => v1::Vm {
            parts: deletion.parts.iter().map(write_parts).collect(),
            in_doubt: deletion.watch_until.is_some(),
            never_answered: deletion.wants_serial_log,
            delete_at: Some(deletion.due),
            ..named
        },
        // It stays in the journal until its PeerPod is released.
        State::Gone => v1::Vm { delete_at: Some(Timestamp::UNIX_EPOCH), ..named },
    }
}

/// The state in which a restarted daemon takes a VM on. Only a running sandbox's VM is still wanted.
///
/// The wall clock may have been set meanwhile, so it can shorten a wait but never lengthen it
/// beyond the whole: [`WATCH`], or `longest_keep`.
pub(super) fn read_state(
    vm: &v1::Vm,
    is_running: bool,
    longest_keep: Duration,
    now: Timestamp,
) -> Result<State, String> {
    if is_running && vm.delete_at.is_none() {
        return Ok(State::InUse(read_accepted(vm)?, vm.update.clone()));
    }

    let parts = vm.parts.iter().map(read_parts).collect::<Result<_, _>>()?;
    let due = vm.delete_at.unwrap_or(now);
    let overdue = Duration::try_from(now.duration_since(due)).unwrap_or_default();
    let watch = clock::scaled(WATCH).saturating_sub(overdue);
    let deletion = Deletion {
        parts,
        watch_until: vm.in_doubt.then(|| Instant::now() + watch),
        wants_serial_log: vm.never_answered,
        ..Deletion::at(due)
    };
    let keep = Duration::try_from(due.duration_since(now)).unwrap_or_default().min(longest_keep);
    if vm.never_answered && !keep.is_zero() {
        return Ok(State::Kept { until: Instant::now() + keep, deletion });
    }
    Ok(State::Deleting(deletion))
}

pub(super) fn read_accepted(vm: &v1::Vm) -> Result<Accepted, String> {
    let parts = vm.parts.first().map(read_parts).transpose()?.unwrap_or_default();
    Ok(Accepted { parts, has_stray_put: vm.in_doubt })
}

pub(super) fn read_id(id: &str) -> Result<ResourceId, String> {
    id.parse().map_err(|error| format!("{error}"))
}

fn write_parts(parts: &Parts) -> v1::Parts {
    let text = |id: &Option<ResourceId>| id.as_ref().map(ToString::to_string);
    v1::Parts {
        nic: text(&parts.nic),
        os_disk: text(&parts.os_disk),
        public_ip: text(&parts.public_ip),
    }
}

fn read_parts(parts: &v1::Parts) -> Result<Parts, String> {
    let id = |text: &Option<String>| text.as_deref().map(read_id).transpose();
    Ok(Parts {
        nic: id(&parts.nic)?,
        os_disk: id(&parts.os_disk)?,
        public_ip: id(&parts.public_ip)?,
    })
}
