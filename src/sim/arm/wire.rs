//! Requests, answers and errors as they cross the wire.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, request::Parts};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::document::drop_nulls;

pub type Answer = Result<Reply, Refusal>;

pub struct Request {
    pub method: Method,
    pub host: String,
    /// Where the links in the answer lead.
    pub origin: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn new(parts: Parts, body: Bytes) -> Self {
        let host = parts.headers.get("host").and_then(|h| h.to_str().ok());
        let host = host.or(parts.uri.host()).unwrap_or_default().to_owned();
        Self {
            method: parts.method,
            origin: format!("https://{host}"),
            host,
            path: parts.uri.path().to_owned(),
            query: form(parts.uri.query().unwrap_or_default().as_bytes()),
            headers: parts.headers,
            body,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// Versions are dates, so they compare as text.
    pub fn api_version(&self) -> &str {
        self.param("api-version").unwrap_or_default()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let content_type = self.header("content-type").unwrap_or_default();
        if !content_type.starts_with("application/json") {
            let message = format!("The content media type '{content_type}' is not supported.");
            return Err(Refusal::new(415, "UnsupportedMediaType", message));
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            let message = format!("The request content could not be deserialized: {error}.");
            Refusal::new(400, "InvalidRequestContent", message)
        })
    }

    pub fn unsupported(&self) -> Refusal {
        let message = format!("The simulator does not serve {} {}.", self.method, self.path);
        Refusal::new(400, "NotSimulated", message)
    }

    /// The page of `items` that this request asks for.
    pub fn page(&self, items: Vec<Value>, size: usize) -> Reply {
        self.page_of(items, size, |item| item)
    }

    /// Only the page's own items are made into documents.
    pub fn page_of<T>(&self, items: Vec<T>, size: usize, document: impl Fn(T) -> Value) -> Reply {
        let start = self.param("$skiptoken").and_then(|n| n.parse().ok());
        let start: usize = start.unwrap_or(0);
        let end = start.saturating_add(size.max(1));
        let more = end < items.len();
        let page: Vec<_> = items.into_iter().take(end).skip(start).map(document).collect();
        let mut body = json!({ "value": page });
        if more {
            let mut query = self.query.clone();
            query.insert("$skiptoken".into(), end.to_string());
            let query =
                url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            body["nextLink"] = format!("{}{}?{query}", self.origin, self.path).into();
        }
        Reply::json(200, &body)
    }
}

pub fn form(encoded: &[u8]) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

pub struct Reply {
    pub status: u16,
    headers: Vec<(String, String)>,
    body: Bytes,
    /// How many line breaks come before the body.
    padding: usize,
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Bytes::new(), padding: 0 }
    }

    pub fn text(status: u16, body: impl Into<Bytes>) -> Self {
        let reply = Self::empty(status).header("content-type", "text/plain");
        Self { body: body.into(), ..reply }
    }

    /// Azure leaves out what is unset, so null members are dropped.
    pub fn json(status: u16, body: &Value) -> Self {
        let mut body = body.clone();
        drop_nulls(&mut body);
        let body = body.to_string().into();
        let reply = Self::empty(status).header("content-type", "application/json; charset=utf-8");
        Self { body, ..reply }
    }

    pub fn padded(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn headers(mut self, headers: Vec<(String, String)>) -> Self {
        self.headers.extend(headers);
        self
    }

    pub fn retry_after(self, seconds: Option<u64>) -> Self {
        match seconds {
            Some(seconds) => self.header("retry-after", seconds),
            None => self,
        }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = Response::new(match self.padding {
            0 => Body::from(self.body),
            padding => padded(padding, self.body),
        });
        *response.status_mut() =
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        for (name, value) in self.headers {
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            {
                response.headers_mut().append(name, value);
            }
        }
        response
    }
}

/// Streamed, so that it can be larger than memory.
fn padded(padding: usize, body: Bytes) -> Body {
    static BREAKS: [u8; 1 << 16] = [b'\n'; 1 << 16];
    let chunks = (0..padding)
        .step_by(BREAKS.len())
        .map(move |at| Bytes::from_static(&BREAKS[..BREAKS.len().min(padding - at)]));
    Body::from_stream(futures_util::stream::iter(chunks.chain([body]).map(std::io::Result::Ok)))
}

/// An ARM error, in an answer or at the end of an operation.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
    target: Option<&'static str>,
    /// The code of the one entry in `details`.
    detail: Option<&'static str>,
    /// What `additionalInfo` says of the policy that refuses.
    pub policy: Option<Box<Value>>,
}

impl Refusal {
    pub fn new(status: u16, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
            target: None,
            detail: None,
            policy: None,
        }
    }

    pub fn invalid(target: &'static str, message: impl Into<String>) -> Self {
        Self::new(400, "InvalidParameter", message).target(target)
    }

    pub fn not_allowed(message: impl Into<String>) -> Self {
        Self::new(409, "OperationNotAllowed", message)
    }

    /// ARM's own 404, for a top-level resource that it has no record of.
    pub fn no_resource(id: &str) -> Self {
        let message = format!("The Resource '{id}' was not found.");
        Self::new(404, "ResourceNotFound", message)
    }

    /// A resource provider's 404.
    pub fn not_found(id: &str) -> Self {
        Self::new(404, "NotFound", format!("Resource {id} not found."))
    }

    pub fn bad_reference(id: &str) -> Self {
        let message = format!("Resource {id} was referenced, and was not found in this region.");
        Self::new(400, "InvalidResourceReference", message)
    }

    /// Network's 429, which means busy and not throttled.
    pub fn busy(detail: &'static str) -> Self {
        Self {
            detail: Some(detail),
            ..Self::new(429, "RetryableError", "A retryable error occurred.")
        }
    }

    pub fn exists() -> Self {
        let message = "The resource exists, and If-None-Match was '*'.";
        Self::new(412, "PreconditionFailed", message)
    }

    pub fn target(mut self, target: &'static str) -> Self {
        self.target = Some(target);
        self
    }

    pub fn error(&self) -> Value {
        let details = self
            .detail
            .map(|code| json!([{ "code": code, "message": "The call can be retried." }]));
        let info =
            self.policy.as_ref().map(|info| json!([{ "type": "PolicyViolation", "info": info }]));
        json!({
            "code": self.code, "message": self.message, "target": self.target, "details": details,
            "additionalInfo": info,
        })
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        let reply = Self::json(refusal.status, &json!({ "error": refusal.error() }));
        match refusal.code.as_str() {
            "ResourceNotFound" | "ResourceGroupNotFound" | "AuthorizationFailed" => {
                reply.header("x-ms-failure-cause", "gateway")
            }
            _ => reply,
        }
    }
}

/// Refuses with `refusal` unless `holds`.
pub fn require(holds: bool, refusal: impl FnOnce() -> Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal()) }
}

/// A time as Compute writes it: seven decimals and a numeric offset.
pub fn time(at: Timestamp) -> String {
    let ticks = at.subsec_nanosecond() / 100;
    format!("{}.{ticks:07}+00:00", at.strftime("%Y-%m-%dT%H:%M:%S"))
}
