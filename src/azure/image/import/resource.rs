//! Reads, makes and deletes one resource, each time to the end of Azure's work on it.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::error::Error;
use crate::azure::{Arm, POLL_INTERVAL, Request, ResourceId};
use crate::clock;

/// A large image takes tens of minutes to reach its gallery.
const WAIT_LIMIT: Duration = Duration::from_secs(3 * 3600);

pub struct Resource<'a> {
    pub arm: &'a Arm,
    pub id: ResourceId,
    pub api: &'static str,
}

pub fn state(document: &Value) -> &str {
    document["properties"]["provisioningState"].as_str().unwrap_or("unknown")
}

pub fn has_succeeded(document: &Value) -> bool {
    state(document) == "Succeeded"
}

impl Resource<'_> {
    /// Waits for whatever an earlier run has begun.
    pub async fn read(&self) -> Result<Option<Value>, Error> {
        let give_up = Instant::now() + clock::limit(WAIT_LIMIT);
        loop {
            let found = self.arm.find(Request::get("get", &self.id, self.api)).await?;
            match found.as_ref().map(state) {
                None | Some("Succeeded" | "Failed" | "Canceled") => return Ok(found),
                Some(state) if Instant::now() > give_up => return Err(self.unfinished(state)),
                Some(_) => clock::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Returns the resource, which is made from `body` unless it is there and sound.
    pub async fn ensure(&self, body: Value) -> Result<Value, Error> {
        if let Some(document) = self.read().await?.filter(has_succeeded) {
            return Ok(document);
        }
        self.change(Request::put("create", &self.id, self.api, body)).await?;
        match self.read().await? {
            Some(document) if has_succeeded(&document) => Ok(document),
            other => Err(self.unfinished(other.as_ref().map_or("absent", state))),
        }
    }

    pub async fn delete(&self) -> Result<(), Error> {
        if self.read().await?.is_some() {
            self.change(Request::delete("delete", &self.id, self.api)).await?;
        }
        Ok(())
    }

    pub async fn change(&self, request: Request) -> Result<(), Error> {
        if let Some(operation) = self.arm.send(request).await?.operation() {
            self.arm.follow(&operation, POLL_INTERVAL).await??;
        }
        Ok(())
    }

    pub fn unfinished(&self, state: &str) -> Error {
        Error::Unfinished { name: self.id.name().to_owned(), state: state.to_owned() }
    }
}
