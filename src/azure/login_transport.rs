//! Stands between `azure_identity` and the network, because that library trusts every answer: it
//! reads a body of any size, and panics on a lifetime that no date can hold.

use std::sync::Arc;

use azure_core::error::ErrorKind;
use azure_core::http::{AsyncRawResponse, Body, HttpClient, Request};
use azure_core::{Error, Result};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use url::form_urlencoded;

use crate::secret::Secret;

/// A token has a few kilobytes.
const MAX_ANSWER: usize = 256 << 10;
/// A year, in seconds. Entra's tokens last a day at most.
const MAX_LIFETIME: u64 = 366 * 24 * 3600;

#[derive(Debug)]
pub(super) struct LoginTransport {
    client: Arc<dyn HttpClient>,
    /// The secret of the latest request, as it is and as it was encoded.
    sent: Mutex<Vec<Secret>>,
}

impl LoginTransport {
    pub fn new(client: Arc<dyn HttpClient>) -> Self {
        Self { client, sent: Mutex::default() }
    }

    /// `text` without any quotation of the secret that was last sent.
    pub fn redact(&self, text: String) -> String {
        self.sent.lock().iter().fold(text, |text, secret| secret.redact(&text))
    }

    fn note_secret(&self, form: &[u8]) {
        for (name, value) in form_urlencoded::parse(form) {
            if name == "client_secret" || name == "client_assertion" {
                let encoded: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
                *self.sent.lock() = vec![value.into(), encoded.into()];
            }
        }
    }
}

#[async_trait::async_trait]
impl HttpClient for LoginTransport {
    async fn execute_request(&self, request: &Request) -> Result<AsyncRawResponse> {
        if let Body::Bytes(form) = request.body() {
            self.note_secret(form);
        }
        let (status, headers, mut chunks) =
            self.client.execute_request(request).await?.deconstruct();
        // The status decides. The library would go by whether it can parse the body.
        if matches!(u16::from(status), 408 | 429 | 500..) {
            let kind = ErrorKind::HttpResponse { status, error_code: None, raw_response: None };
            return Err(Error::with_message(kind, format!("the answer was HTTP {status}")));
        }
        let unusable = |why| Err(Error::with_message(ErrorKind::Other, why));
        let mut body = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER {
                return unusable(format!("the answer is over {MAX_ANSWER} bytes"));
            }
        }
        let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        // The library's parser takes more than this one, and would find a lifetime that is not checked.
        if status.is_success() && !answer.is_object() {
            return unusable("the answer is not a JSON object, so it may be a proxy's".to_owned());
        }
        if let Some(seconds) = answer["expires_in"].as_number()
            && seconds.as_u64().is_none_or(|seconds| seconds > MAX_LIFETIME)
        {
            return unusable(format!(
                "the token's expires_in, {seconds}, is not a lifetime in seconds"
            ));
        }
        Ok(AsyncRawResponse::from_bytes(status, headers, body))
    }
}
