//! Carries out a sandbox's [`Setup`], on the shim's calls as they pass.

mod container;
mod disks;
mod files;
mod first;
mod hook;
mod later;
mod mounts;
mod updates;

#[cfg(test)]
mod tests;

use std::collections::HashSet;

use tokio::sync::watch;
use tonic::Status;

use self::container::Container;
use self::disks::Disks;
use self::first::First;
use self::updates::Updates;
use super::attachment::SetupState;
use super::calls::{Call, Method};
use super::errands::{Errands, Outcome};
use super::rewrite;
use crate::pod::{MountEdit, Setup};
use crate::proto::agent::{ExecProcessRequest, Process, RemoveContainerRequest};

pub struct Editor {
    /// Until the first container comes, if there are steps.
    first: Option<First>,
    state: watch::Receiver<Option<SetupState>>,
    mounts: Vec<MountEdit>,
    disks: Disks,
    updates: Updates,
    /// The containers that have `no_new_privs`, if their execs are to get it too.
    confined: Option<HashSet<String>>,
}

impl Editor {
    pub fn new(setup: Setup) -> Self {
        let Setup { steps, mounts, disks, nested_volumes, confines_execs } = setup;
        let disks = Disks::new(disks);
        let closing_hook = disks.closing_hook();
        let (report, state) = watch::channel((!steps.is_empty()).then_some(SetupState::Pending));
        Self {
            first: (!steps.is_empty()).then_some(First {
                steps,
                closing_hook,
                report,
                has_set_policy: false,
            }),
            state,
            mounts,
            disks,
            updates: Updates::new(nested_volumes),
            confined: confines_execs.then(HashSet::new),
        }
    }

    /// What has become of the steps, or `None` if there is none.
    pub fn state(&self) -> watch::Receiver<Option<SetupState>> {
        self.state.clone()
    }

    /// Returns the call to send, unless an errand has taken it over.
    pub fn edit(&mut self, call: Call, errands: &mut Errands) -> Result<Option<Call>, Status> {
        match call.method {
            Method::CreateContainer => return self.create(call, errands).map(|()| None),
            Method::CopyFile => return self.copy(call, errands),
            Method::ExecProcess => return self.exec(call).map(Some),
            Method::RemoveContainer => {
                let RemoveContainerRequest { container_id } = call.decode()?;
                self.updates.note_removed(&container_id);
                self.confined.iter_mut().for_each(|all| all.retain(|id| *id != container_id));
            }
            Method::SetPolicy => self.first.iter_mut().for_each(|it| it.has_set_policy = true),
            Method::Other => {}
        }
        Ok(Some(call))
    }

    fn create(&mut self, call: Call, errands: &mut Errands) -> Result<(), Status> {
        let container = Container::of(&call)?;
        if let Some(first) = self.first.take() {
            return errands.start(call.caller, |agent| first.create(agent, container, call));
        }
        if !matches!(*self.state.borrow(), None | Some(SetupState::Done)) {
            return Err(Status::unavailable("the pod's VM is still being set up"));
        }
        let call = self.disks.edit(&container, call)?;
        let edited = mounts::edit(&self.mounts, &container, &call)?;
        self.updates.note_created(&container);
        if let Some(confined) = &mut self.confined {
            confined.extend(container.process.no_new_privileges.then(|| container.id.clone()));
        }
        errands.start(call.caller, |agent| async move {
            Outcome::Answer(later::create(&agent, &container, call, edited).await)
        })
    }

    fn copy(&mut self, call: Call, errands: &mut Errands) -> Result<Option<Call>, Status> {
        self.disks.note_copy(&call);
        let (call, follow_up) = self.updates.mend(call)?;
        let Some(follow_up) = follow_up else { return Ok(Some(call)) };
        errands.start(call.caller, |agent| async move {
            let both = async {
                let copied = agent.pass(call).await?;
                follow_up.run(&agent).await.map(|()| copied)
            };
            Outcome::Answer(both.await)
        })?;
        Ok(None)
    }

    fn exec(&self, call: Call) -> Result<Call, Status> {
        let ExecProcessRequest { container_id, .. } = call.decode()?;
        if !self.confined.as_ref().is_some_and(|all| all.contains(&container_id)) {
            return Ok(call);
        }
        let process = Some(Process { no_new_privileges: true, ..Default::default() });
        let addition = ExecProcessRequest { process, ..Default::default() };
        call.rewritten(|body| rewrite::append(body, &addition))
    }
}
