//! Tokens for ARM, from `azure_identity`.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::error::ErrorKind;
use azure_core::http::{ClientOptions, HttpClient, RetryOptions, Transport};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertionCredentialOptions,
    ClientSecretCredential, ClientSecretCredentialOptions, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
    WorkloadIdentityCredentialOptions,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tracing::warn;

use super::error::{LoginFault, root_cause, within};
use super::login_transport::LoginTransport;
use super::{Account, Error, Login};
use crate::clock;
use crate::printable::{one_line, shorten};
use crate::secret::Secret;

const MAX_CAUSE: usize = 1000;
/// While the old token is good, a renewal may take this long, and is tried this often.
const RENEWAL_LIMIT: Duration = Duration::from_secs(5);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(20);

pub(super) struct Tokens {
    account: Account,
    transport: Arc<LoginTransport>,
    /// It caches its token, and the only way to drop that token is to drop the credential.
    credential: Mutex<Option<Arc<dyn TokenCredential>>>,
    /// The library renews a token in its last five minutes, and drops it if that fails.
    latest: Mutex<Option<Latest>>,
    /// Kept until Entra refuses it: a rollout with a mistyped secret changes our file too.
    from_file: Mutex<Option<Secret>>,
}

#[derive(Clone)]
struct Latest {
    token: AccessToken,
    renewal_failed: Option<Instant>,
}

impl Tokens {
    pub fn new(account: Account, client: Arc<dyn HttpClient>) -> Self {
        Self {
            account,
            transport: Arc::new(LoginTransport::new(client)),
            credential: Mutex::default(),
            latest: Mutex::default(),
            from_file: Mutex::default(),
        }
    }

    pub async fn get(&self) -> Result<Secret, Error> {
        let Some(Latest { token, renewal_failed }) = self.good_token() else {
            return self.ask().await;
        };
        if renewal_failed.is_none_or(|at| at.elapsed() >= clock::scaled(RENEWAL_INTERVAL)) {
            match within(clock::limit(RENEWAL_LIMIT), "renew the token", self.ask()).await {
                Ok(renewed) => return Ok(renewed),
                Err(error) => warn!("{error}; going on with the token until it expires"),
            }
            if let Some(latest) = &mut *self.latest.lock() {
                latest.renewal_failed = Some(Instant::now());
            }
        }
        Ok(token.token.secret().into())
    }

    /// Makes the next call log in afresh, reading the federated token's file again.
    pub fn forget(&self) {
        *self.credential.lock() = None;
        *self.latest.lock() = None;
    }

    /// Logs in afresh: a token outlasts the secret that it was got with by up to an hour.
    pub async fn verify(&self) -> Result<(), Error> {
        *self.credential.lock() = None;
        match self.ask().await {
            // Entra is in trouble. The node is not, for as long as its token lasts.
            Err(error) if error.is_transient() && self.good_token().is_some() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn good_token(&self) -> Option<Latest> {
        let now = jiff::Timestamp::now().as_second();
        self.latest.lock().clone().filter(|it| now < it.token.expires_on.unix_timestamp())
    }

    async fn ask(&self) -> Result<Secret, Error> {
        let may_be_rotated = self.from_file.lock().is_some();
        match self.ask_once().await {
            Err(error) if may_be_rotated && !error.is_transient() => {
                *self.from_file.lock() = None;
                self.ask_once().await
            }
            outcome => outcome,
        }
    }

    async fn ask_once(&self) -> Result<Secret, Error> {
        let scope = format!("{}/.default", self.account.audience);
        let token = async { self.credential()?.get_token(&[&scope], None).await };
        match token.await {
            Ok(token) => {
                let secret = token.token.secret().into();
                *self.latest.lock() = Some(Latest { token, renewal_failed: None });
                Ok(secret)
            }
            Err(error) => {
                *self.credential.lock() = None;
                Err(self.explain(&error))
            }
        }
    }

    fn credential(&self) -> azure_core::Result<Arc<dyn TokenCredential>> {
        let mut slot = self.credential.lock();
        match &*slot {
            Some(credential) => Ok(credential.clone()),
            None => Ok(slot.insert(self.new_credential()?).clone()),
        }
    }

    fn secret_in(
        &self,
        path: &Path,
        read: fn(&Path) -> Result<Secret, String>,
    ) -> azure_core::Result<Secret> {
        let mut slot = self.from_file.lock();
        let secret = slot.take().map_or_else(|| read(path), Ok);
        let secret = secret.map_err(|expected| {
            let message = format!("expected {} to be {expected}", path.display());
            azure_core::Error::with_message(ErrorKind::Credential, message)
        })?;
        Ok(slot.insert(secret).clone())
    }

    fn new_credential(&self) -> azure_core::Result<Arc<dyn TokenCredential>> {
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host = self.account.authority.to_string();
        let client_options = ClientOptions {
            transport: Some(Transport::new(self.transport.clone())),
            cloud: Some(Arc::new(cloud.into())),
            // The ARM client retries the whole call, login included.
            retry: RetryOptions::none(),
            ..ClientOptions::default()
        };
        let with_secret = |tenant_id: &str, client_id, secret: Secret, client_options| {
            let options = Some(ClientSecretCredentialOptions { client_options });
            let secret = secret.expose().to_owned().into();
            ClientSecretCredential::new(tenant_id, client_id, secret, options)
        };
        Ok(match self.account.login.clone() {
            Login::ClientSecret { tenant_id, client_id, secret } => {
                with_secret(&tenant_id, client_id, secret, client_options)?
            }
            Login::ClientSecretFile { tenant_id, client_id, path, read } => {
                with_secret(&tenant_id, client_id, self.secret_in(&path, read)?, client_options)?
            }
            Login::WorkloadIdentity { tenant_id, client_id, token_file } => {
                WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                    credential_options: ClientAssertionCredentialOptions { client_options },
                    client_id: Some(client_id),
                    tenant_id: Some(tenant_id),
                    token_file_path: Some(token_file),
                }))?
            }
            Login::ManagedIdentity { id } => {
                let user_assigned_id = id.map(|id| match id.starts_with('/') {
                    true => UserAssignedId::ResourceId(id),
                    false => UserAssignedId::ClientId(id),
                });
                let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
                ManagedIdentityCredential::new(Some(options))?
            }
            Login::AzureCli { tenant_id } => {
                let cli = AzureCliCredential::new(Some(AzureCliCredentialOptions {
                    tenant_id,
                    ..AzureCliCredentialOptions::default()
                }))?;
                Arc::new(Remembered { cli, token: OnceCell::new() })
            }
        })
    }

    fn explain(&self, error: &azure_core::Error) -> Error {
        let chain = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
        let mut cause = root_cause(error);
        let mut fault = LoginFault::Refused;
        for error in chain.filter_map(|error| error.downcast_ref::<azure_core::Error>()) {
            match error.kind() {
                ErrorKind::Connection | ErrorKind::Io => fault = LoginFault::Unreachable,
                ErrorKind::HttpResponse { status, .. } => {
                    let is_outage = matches!(u16::from(*status), 408 | 429 | 500..);
                    fault = if is_outage { LoginFault::Outage } else { LoginFault::Refused };
                }
                // Entra's usual message has line breaks, on which the library's parser trips. It
                // quotes the message in its complaint. With no such quote, Entra did not answer.
                ErrorKind::DataConversion if !cause.contains("AADSTS") => {
                    fault = LoginFault::Unreachable
                }
                _ => {}
            }
        }
        if let Some(entra) = cause.find("AADSTS").and_then(|start| cause.get(start..)) {
            cause = one_line(entra.split("\\r\\n").next().unwrap_or(entra));
        }
        let cause = shorten(&self.transport.redact(cause), MAX_CAUSE);
        let fix = match self.account.login {
            _ if fault == LoginFault::Outage => {
                "wait for Entra to recover; see Azure's status page"
            }
            _ if fault == LoginFault::Unreachable => {
                "check the route to the login endpoint, HTTPS_PROXY and SSL_CERT_FILE"
            }
            Login::ClientSecret { .. } => {
                "check AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
            }
            Login::ClientSecretFile { .. } => {
                "check AZURE_TENANT_ID and AZURE_CLIENT_ID, and put a valid secret in \
                 AZURE_CLIENT_SECRET_FILE"
            }
            Login::WorkloadIdentity { .. } => {
                "check AZURE_CLIENT_ID, and that its federated credential names this service account"
            }
            Login::ManagedIdentity { .. } => "check that the identity is assigned to this node",
            Login::AzureCli { .. } => "run `az login`",
        };
        Error::Login { login: self.account.login.to_string(), cause, fix, fault }
    }
}

/// The CLI's credential runs `az`, which takes a second, for every call. One token lasts a
/// person's command; should it run out, ARM's 401 makes us [forget](Tokens::forget) it.
#[derive(Debug)]
struct Remembered {
    cli: Arc<AzureCliCredential>,
    token: OnceCell<AccessToken>,
}

#[async_trait::async_trait]
impl TokenCredential for Remembered {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let token = self.token.get_or_try_init(|| self.cli.get_token(scopes, options));
        token.await.cloned()
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClientSecret { client_id, .. } | Self::ClientSecretFile { client_id, .. } => {
                write!(f, "the client secret of {client_id}")
            }
            Self::WorkloadIdentity { client_id, .. } => {
                write!(f, "the workload identity {client_id}")
            }
            Self::ManagedIdentity { id: Some(id) } => write!(f, "the managed identity {id}"),
            Self::ManagedIdentity { id: None } => f.write_str("the node's managed identity"),
            Self::AzureCli { .. } => f.write_str("the Azure CLI's login"),
        }
    }
}

#[cfg(test)]
mod tests {
    use azure_core::http::headers::Headers;
    use azure_core::http::{AsyncRawResponse, Request, StatusCode, Url};

    use super::*;

    /// Stands where the network would, so that nothing is sent to the metadata address.
    #[derive(Debug)]
    struct Metadata {
        status: StatusCode,
        asked: Mutex<Vec<Url>>,
    }

    #[async_trait::async_trait]
    impl HttpClient for Metadata {
        async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
            self.asked.lock().push(request.url().clone());
            let body = match self.status {
                StatusCode::Ok => {
                    r#"{"access_token": "node", "expires_on": "4000000000", "token_type": "Bearer", "resource": "r"}"#
                }
                _ => r#"{"error": "invalid_request", "error_description": "Identity not found"}"#,
            };
            Ok(AsyncRawResponse::from_bytes(self.status, Headers::new(), body))
        }
    }

    fn managed_identity(id: Option<&str>, status: StatusCode) -> (Tokens, Arc<Metadata>) {
        let account = Account {
            arm_endpoint: "https://arm.invalid".parse().unwrap(),
            authority: "https://entra.invalid".parse().unwrap(),
            audience: "https://audience.invalid/".into(),
            login: Login::ManagedIdentity { id: id.map(String::from) },
        };
        let metadata = Arc::new(Metadata { status, asked: Mutex::default() });
        (Tokens::new(account, metadata.clone()), metadata)
    }

    #[tokio::test]
    async fn a_managed_identity_is_asked_for_once_by_its_kind_of_id() {
        for (id, key) in
            [(None, ""), (Some("guid"), "client_id"), (Some("/subscriptions/s"), "msi_res_id")]
        {
            let (tokens, metadata) = managed_identity(id, StatusCode::Ok);
            assert_eq!(tokens.get().await.unwrap().expose(), "node");
            tokens.get().await.unwrap();

            let [url] = &metadata.asked.lock().clone()[..] else {
                panic!("not one request: {metadata:?}");
            };
            let mut query: std::collections::HashMap<_, _> = url.query_pairs().collect();
            assert_eq!(query.remove("resource").unwrap(), "https://audience.invalid/");
            assert_eq!(query.remove(key).as_deref(), id);
            assert_eq!(query.into_keys().collect::<Vec<_>>(), ["api-version"]);
        }
    }

    #[tokio::test]
    async fn an_identity_that_the_node_lacks_is_a_lasting_failure() {
        let (tokens, _) = managed_identity(Some("guid"), StatusCode::BadRequest);
        let error = tokens.get().await.unwrap_err();
        assert!(!error.is_transient(), "{error}");
        assert!(error.to_string().contains("assigned to this node"), "{error}");
    }
}
