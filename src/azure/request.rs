//! A call to ARM, and its answer.

use std::time::Duration;

use bytes::Bytes;
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderName, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::Error;
use super::error::{Fault, Refusal};

/// The API versions that we speak: those of the management crates' models.
pub mod api {
    pub const COMPUTE: &str = "2024-07-01";
    /// Only for those who ask, since no recording shows it.
    pub const COMPUTE_WITH_NIC_TAGS: &str = "2025-04-01";
    pub const DISKS: &str = "2024-03-02";
    pub const SKUS: &str = "2021-07-01";
    pub const GALLERIES: &str = "2023-07-03";
    pub const RESOURCES: &str = "2021-04-01";
    pub const AUTHORIZATION: &str = "2022-04-01";
    pub const CLUSTERS: &str = "2024-05-01";
    pub const NETWORK: &str = "2024-03-01";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Priority {
    /// Creations, deletions and address reads.
    Urgent,
    /// Status polls, lists and checks.
    Background,
}

#[derive(Clone)]
pub struct Request {
    /// What the call does, such as `get_vm`: its label in metrics and its lane at the gate.
    pub(super) label: &'static str,
    pub(super) method: Method,
    pub(super) target: Target,
    pub(super) body: Option<Bytes>,
    pub(super) priority: Priority,
    /// `If-Match` or `If-None-Match`, and its value.
    pub(super) condition: Option<(HeaderName, String)>,
    pub(super) repeatable: bool,
    /// How errors name the call.
    pub(super) call: String,
}

#[derive(Clone)]
pub(super) enum Target {
    Path {
        path: String,
        query: Vec<(&'static str, String)>,
    },
    /// A URL from one of Azure's answers. It may be signed, so it stays out of logs.
    Link(Url),
}

impl Request {
    pub fn new(
        method: Method,
        label: &'static str,
        path: impl ToString,
        api_version: &str,
    ) -> Self {
        let path = path.to_string();
        let name = path.rsplit('/').next().unwrap_or_default();
        Self {
            call: format!("{} {name}", label.replace('_', " ")),
            label,
            method,
            target: Target::Path { path, query: vec![("api-version", api_version.to_owned())] },
            body: None,
            priority: Priority::Urgent,
            condition: None,
            repeatable: true,
        }
    }

    pub fn get(label: &'static str, path: impl ToString, api_version: &str) -> Self {
        Self::new(Method::GET, label, path, api_version)
    }

    /// The resource or list that it is about.
    pub(super) fn path(&self) -> &str {
        match &self.target {
            Target::Path { path, .. } => path,
            Target::Link(url) => url.path(),
        }
    }

    pub fn delete(label: &'static str, path: impl ToString, api_version: &str) -> Self {
        Self::new(Method::DELETE, label, path, api_version)
    }

    pub fn put(
        label: &'static str,
        path: impl ToString,
        api_version: &str,
        mut body: Value,
    ) -> Self {
        // The models write some unset fields as `null`, which Azure's schema forbids.
        crate::json::strip_nulls(&mut body);
        Self {
            body: Some(body.to_string().into()),
            ..Self::new(Method::PUT, label, path, api_version)
        }
    }

    pub fn patch(label: &'static str, path: impl ToString, api_version: &str, body: Value) -> Self {
        Self { method: Method::PATCH, ..Self::put(label, path, api_version, body) }
    }

    /// Follows a link that Azure gave in answer to `call`.
    pub(super) fn link(label: &'static str, call: &str, url: Url) -> Self {
        Self { target: Target::Link(url), call: call.to_owned(), ..Self::get(label, "", "") }
    }

    pub fn query(mut self, key: &'static str, value: impl Into<String>) -> Self {
        if let Target::Path { query, .. } = &mut self.target {
            query.push((key, value.into()));
        }
        self
    }

    /// No pod waits for this call, so it gives way when the budget runs low.
    pub fn background(self) -> Self {
        Self { priority: Priority::Background, ..self }
    }

    /// Azure answers 412 rather than overwrite what is there.
    pub fn only_if_absent(self) -> Self {
        Self { condition: Some((IF_NONE_MATCH, "*".to_owned())), ..self }
    }

    /// Azure answers 412 if the resource no longer has this entity tag.
    pub fn only_if_unchanged(self, etag: Option<String>) -> Self {
        Self { condition: etag.map(|etag| (IF_MATCH, etag)), ..self }
    }

    /// After a failure that [leaves doubt](Error::leaves_doubt), the caller decides what comes next.
    pub fn at_most_once(self) -> Self {
        Self { repeatable: false, ..self }
    }
}

pub struct Response {
    pub status: StatusCode,
    pub(super) call: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Response {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| Error::Unreadable {
            call: self.call.clone(),
            // Serde's own message can quote the body, and a body can hold secrets.
            cause: format!("unexpected JSON at line {}, column {}", error.line(), error.column()),
        })
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn error_for_status(self) -> Result<Self, Error> {
        if self.status.is_success() {
            return Ok(self);
        }
        Err(self.refusal(Some(self.status), Fault::parse(self.status, &self.body)).into())
    }

    pub(super) fn refusal(&self, status: Option<StatusCode>, fault: Fault) -> Refusal {
        let ids = ["x-ms-request-id", "x-ms-correlation-request-id", "x-ms-client-request-id"];
        Refusal {
            call: self.call.clone(),
            status,
            fault,
            request_id: ids.iter().find_map(|name| self.header(name)).map(str::to_owned),
            retry_after: self.retry_after(),
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        // Compute's longest documented wait is 20 minutes. Much more is a mistake that would stop us.
        const LONGEST: u64 = 30 * 60;
        let seconds: u64 = self.header("retry-after")?.trim().parse().ok()?;
        Some(Duration::from_secs(seconds.min(LONGEST)))
    }
}
