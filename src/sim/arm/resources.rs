//! Reading, listing and deleting every resource other than a VM.

use serde_json::Value;

use super::faults::Failure;
use super::id::Id;
use super::operations::Kind;
use super::state::State;
use super::wire::{Answer, Refusal, Reply, Request};

impl State {
    pub fn document(&self, id: &Id) -> Option<Value> {
        if let Some(nic) = self.nics.get(id) {
            return nic.readable.then(|| nic.document());
        }
        if let Some(ip) = self.public_ips.get(id) {
            return ip.readable.then(|| ip.document());
        }
        if let Some(disk) = self.disks.get(id) {
            return Some(disk.document());
        }
        let mut document = self.store.get(id)?.clone();
        self.add_network_members(id, &mut document);
        Some(document)
    }

    pub fn get_resource(&self, id: &Id) -> Answer {
        let is_child = id.as_str().split('/').count() > 9;
        match self.document(id) {
            Some(document) => Ok(Reply::json(200, &document)),
            None if is_child && self.store.get(&id.parent()).is_some() => {
                Err(Refusal::not_found(id.as_str()))
            }
            None => Err(Refusal::no_resource(id.as_str())),
        }
    }

    pub fn list_resources(&self, request: &Request, collection: &Id) -> Reply {
        let parts = self.nics.keys().chain(self.public_ips.keys()).chain(self.disks.keys());
        let ids = parts.chain(self.store.all().map(|(id, _)| id));
        let listed = ids.filter(|id| id.collection() == *collection);
        let documents = listed.filter_map(|id| self.document(id));
        request.page(documents.collect(), self.scenario.page_size)
    }

    pub fn list_clusters(&self, request: &Request) -> Reply {
        let clusters = self.store.all().filter(|(id, _)| id.is_a("managedClusters"));
        request
            .page(clusters.map(|(_, cluster)| cluster.clone()).collect(), self.scenario.page_size)
    }

    pub fn delete_resource(
        &mut self,
        request: &Request,
        id: &Id,
        failure: Option<Failure>,
    ) -> Answer {
        if self.document(id).is_none() {
            return Ok(Reply::empty(204));
        }
        let operation = if self.nics.contains_key(id) {
            self.delete_nic(id, failure)?
        } else if self.public_ips.contains_key(id) {
            self.delete_public_ip(id, failure)?
        } else if self.disks.contains_key(id) {
            self.delete_disk(id, failure)?
        } else if self.store.created.contains(id) && id.is_a("images") {
            let id = id.clone();
            self.briefly(Kind::Compute, failure, move |state| drop(state.store.remove(&id)))
        } else if self.store.created.contains(id) {
            self.delete_network_resource(id, failure)?
        } else {
            self.violations
                .push(format!("{id}, which is no part of a VM, was asked to be deleted"));
            return Err(request.unsupported());
        };
        Ok(self.announce(Reply::empty(202), request, &operation))
    }
}
