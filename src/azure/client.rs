//! The one ARM client: tokens, retries and throttling.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use backon::Retryable;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use tracing::{debug, warn};
use url::Url;

use super::error::root_cause;
use super::login::Tokens;
use super::request::Target;
use super::throttle::Gate;
use super::{Account, Error, Login, Request, Response};
use crate::clock;
use crate::telemetry::metrics;

/// A VM's PUT has been seen to take 21 s.
const REQUEST_LIMIT: Duration = Duration::from_secs(60);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Below the 4 minutes after which Azure's NAT drops an idle flow without a word.
const IDLE_LIMIT: Duration = Duration::from_secs(90);
const MOST_FAULTS: usize = 5;
/// Being throttled is no fault: with many nodes on one identity, it is how they take turns.
const MOST_THROTTLES: usize = 30;
/// The largest answers are a region's sizes and a subnet with many addresses: a few megabytes.
const MAX_ANSWER: usize = 32 << 20;
const MAX_REFUSAL: usize = 256 << 10;

#[derive(Clone)]
pub struct Arm {
    shared: Arc<Inner>,
    is_background: bool,
    /// Set for a health check, whose requests are counted.
    checks: Option<Arc<AtomicU32>>,
}

struct Inner {
    endpoint: Url,
    http: reqwest::Client,
    tokens: Tokens,
    gate: Gate,
}

impl Arm {
    pub fn new(account: &Account) -> Result<Self, Error> {
        let build = |builder: reqwest::ClientBuilder| {
            builder
                .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(clock::limit(CONNECT_LIMIT))
                .timeout(clock::limit(REQUEST_LIMIT))
                .pool_idle_timeout(IDLE_LIMIT)
                .pool_max_idle_per_host(4)
                .build()
                .map_err(|error| unanswered("set up HTTPS", error))
        };
        let http = build(reqwest::Client::builder().https_only(true))?;
        let for_login = match account.login {
            // The metadata service is plain HTTP on the link, where no proxy can reach it.
            Login::ManagedIdentity { .. } => build(reqwest::Client::builder().no_proxy())?,
            _ => http.clone(),
        };
        let shared = Arc::new(Inner {
            endpoint: account.arm_endpoint.clone(),
            http,
            tokens: Tokens::new(account.clone(), Arc::new(for_login)),
            gate: Gate::default(),
        });
        Ok(Self { shared, is_background: false, checks: None })
    }

    /// The same client, for work that no pod waits for.
    pub fn in_background(&self) -> Self {
        Self { is_background: true, ..self.clone() }
    }

    /// The same client, for a check that adds its requests to `count`.
    pub(super) fn for_checks(&self, count: &Arc<AtomicU32>) -> Self {
        Self { checks: Some(count.clone()), ..self.clone() }
    }

    /// How many more VMs Azure last said that it would take requests for, if it has said.
    pub fn creations_left(&self) -> Option<u32> {
        self.shared.gate.writes_left("create_vm")
    }

    /// Gets a new token, to learn whether the login works.
    pub async fn log_in(&self) -> Result<(), Error> {
        retry(true, || self.shared.tokens.verify()).await
    }

    /// Sends a request, again after transient faults. Any status but 2xx is an error.
    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        let Ok(response) = self.send_if(request, |_| ready(Ok(Ok::<_, Infallible>(())))).await?;
        Ok(response)
    }

    /// [`Self::send`], for a request that rests on something which may change. `check` comes last
    /// before each try, and may withhold it. It is told whether the try has had to wait.
    pub(super) async fn send_if<F, W>(
        &self,
        request: Request,
        check: impl Fn(bool) -> F,
    ) -> Result<Result<Response, W>, Error>
    where
        F: Future<Output = Result<Result<(), W>, Error>>,
    {
        let request = if self.is_background { request.background() } else { request };
        let (url, is_repeat) = (self.url(&request)?, AtomicBool::new(false));
        let try_once = || async {
            let has_waited = self.shared.gate.admit(&request).await;
            match check(is_repeat.swap(true, Ordering::Relaxed) || has_waited).await? {
                Ok(()) => self.send_once(&request, &url).await.map(Ok),
                Err(withheld) => Ok(Err(withheld)),
            }
        };
        let outcome = retry(request.repeatable, || async {
            match try_once().await {
                Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {}
                outcome => return outcome,
            }
            // The token ran out early or was revoked.
            self.shared.tokens.forget();
            try_once().await
        })
        .await;
        if let Some(count) = &self.checks {
            count.fetch_add(1, Ordering::Relaxed);
        }
        outcome
    }

    /// Sends a request and reads the answer's body.
    pub async fn read<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        self.send(request).await?.json()
    }

    /// Reads a resource that may not exist.
    pub async fn find<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, Error> {
        match self.read(request).await {
            Err(error) if error.proves_absence() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Starts a GET of a URL that carries its own signature. It gets no token.
    pub(super) fn get_signed(&self, url: &str) -> reqwest::RequestBuilder {
        self.shared.http.get(url)
    }

    /// Sends a request to such a URL, again after transient faults.
    pub(super) async fn send_signed(
        &self,
        call: &str,
        request: impl Fn(&reqwest::Client) -> reqwest::RequestBuilder,
    ) -> Result<Response, Error> {
        let once =
            || async { exchange(call, request(&self.shared.http)).await?.error_for_status() };
        retry(true, once).await
    }

    /// Every URL that gets the token comes from here.
    fn url(&self, request: &Request) -> Result<Url, Error> {
        match &request.target {
            Target::Path { path, query } => {
                let mut url = self.shared.endpoint.clone();
                url.set_path(path);
                url.query_pairs_mut().extend_pairs(query);
                Ok(url)
            }
            Target::Link(url) if url.origin() == self.shared.endpoint.origin() => Ok(url.clone()),
            Target::Link(url) => Err(Error::ForeignOrigin {
                call: request.call.clone(),
                origin: url.origin().ascii_serialization(),
            }),
        }
    }

    async fn send_once(&self, request: &Request, url: &Url) -> Result<Response, Error> {
        let Inner { http, tokens, gate, .. } = &*self.shared;
        let token = tokens.get().await?;
        let request_id = uuid::Uuid::new_v4().to_string();
        let mut builder = http
            .request(request.method.clone(), url.clone())
            .bearer_auth(token.expose())
            .header("x-ms-client-request-id", &request_id);
        if let Some(body) = &request.body {
            builder = builder.header(CONTENT_TYPE, "application/json").body(body.clone());
        } else if request.method == http::Method::POST {
            builder = builder.header(CONTENT_LENGTH, 0);
        }
        if let Some((name, value)) = &request.condition {
            builder = builder.header(name, value);
        }

        let outcome = exchange(&request.call, builder).await;
        let status = outcome.as_ref().map_or("none", |response| response.status.as_str());
        debug!(status, request_id, "{}", request.call);
        let labels = [("operation", request.label.to_owned()), ("status", status.to_owned())];
        metrics().arm_requests.get_or_create(&labels).inc();

        let response = outcome?;
        gate.observe(request, &response.headers);
        response.error_for_status().map_err(|mut error| {
            if let Error::Refused(refusal) = &mut error {
                gate.refused(request, refusal);
                refusal.fault.redact(&token);
            }
            error
        })
    }
}

async fn exchange(call: &str, request: reqwest::RequestBuilder) -> Result<Response, Error> {
    let mut answer = request.send().await.map_err(|error| unanswered(call, error))?;
    let (status, headers) = (answer.status(), std::mem::take(answer.headers_mut()));
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await.map_err(|error| unanswered(call, error))? {
        let length = body.len() + chunk.len();
        if !status.is_success() && length > MAX_REFUSAL {
            // The status still says what happened.
            break;
        }
        if length > MAX_ANSWER {
            let cause = format!(
                "it is over {} MiB; check AZURE_ARM_ENDPOINT and HTTPS_PROXY",
                MAX_ANSWER >> 20
            );
            return Err(Error::Unreadable { call: call.to_owned(), cause });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Response { status, headers, body: body.into(), call: call.to_owned() })
}

async fn retry<T, F>(repeatable: bool, call: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (mut faults, mut throttles) = (0, 0);
    let may_repeat = |error: &Error| {
        match error.status() {
            Some(StatusCode::TOO_MANY_REQUESTS) => throttles += 1,
            _ => faults += 1,
        }
        let is_safe = error.is_transient() && (repeatable || !error.leaves_doubt());
        is_safe && faults <= MOST_FAULTS && throttles <= MOST_THROTTLES
    };
    let heed_azure = |error: &Error, ours| {
        let spread = Duration::from_millis(fastrand::u64(..500));
        error.retry_after().map(|told| clock::scaled(told + spread)).or(ours)
    };
    call.retry(clock::backoff(Duration::from_millis(500), Duration::from_secs(15)))
        .when(may_repeat)
        .adjust(heed_azure)
        .notify(|error, wait| warn!("{error}; trying again in {wait:.1?}"))
        .await
}

pub(super) fn unanswered(call: &str, error: reqwest::Error) -> Error {
    Error::Unanswered {
        call: call.to_owned(),
        sent: !error.is_connect() && !error.is_builder(),
        cause: root_cause(&error.without_url()),
    }
}
