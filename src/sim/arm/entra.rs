//! Microsoft Entra: the client credentials flow, and the check of the tokens that it issues.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::names::{ACCESS_TOKEN, CLIENT_ID, CLIENT_SECRET, FEDERATED_TOKEN, TENANT};
use super::state::State;
use super::wire::{self, Refusal, Reply, Request, require};

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// Each cloud's ARM host, and the other name by which a token can be asked for it.
const CLOUDS: [[&str; 2]; 3] = [
    ["management.azure.com", "management.core.windows.net"],
    ["management.usgovcloudapi.net", "management.core.usgovcloudapi.net"],
    ["management.chinacloudapi.cn", "management.core.chinacloudapi.cn"],
];

pub struct Token {
    issued: Instant,
    pub lifetime: Duration,
    /// An index into [`CLOUDS`].
    cloud: usize,
    client: String,
}

fn cloud_of(host: &str) -> Option<usize> {
    CLOUDS.iter().position(|names| names.contains(&host))
}

impl State {
    pub fn grant_token(&mut self, request: &Request, tenant: &str) -> Reply {
        let form = wire::form(&request.body);
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        // Microsoft's libraries add OpenID scopes to the one that matters.
        let cloud = field("scope").split(' ').find_map(|scope| {
            let resource = scope.strip_prefix("https://")?.strip_suffix("/.default")?;
            cloud_of(resource.trim_end_matches('/'))
        });
        if tenant != TENANT {
            return unknown_tenant(tenant);
        }
        if field("grant_type") != "client_credentials" {
            return error(400, "unsupported_grant_type", 70003, "The grant type is not supported.");
        }
        let client = field("client_id").to_lowercase();
        let secret = self.scenario.clients.get(&client).map(|it| it.secret.as_str());
        let Some(secret) = secret.or((client == CLIENT_ID).then_some(CLIENT_SECRET)) else {
            let text = "The application was not found in the directory.";
            return error(400, "unauthorized_client", 700016, text);
        };
        if field("client_assertion_type") == JWT_BEARER {
            if !field("client_assertion").starts_with(FEDERATED_TOKEN) {
                let text = "No federated identity record matches the presented assertion.";
                return error(401, "invalid_client", 700213, text);
            }
        } else if field("client_secret") != secret {
            return error(401, "invalid_client", 7000215, "Invalid client secret provided.");
        }
        let Some(cloud) = cloud else {
            return error(400, "invalid_scope", 70011, "The scope is not valid.");
        };
        let body = json!({
            "token_type": "Bearer",
            "expires_in": self.scenario.token_lifetime,
            "ext_expires_in": self.scenario.token_lifetime,
            "access_token": self.issue_token(cloud, &client),
        });
        Reply::json(200, &body)
    }

    /// A token for the cloud of that index; 0 is the public one.
    pub fn issue_token(&mut self, cloud: usize, client: &str) -> String {
        let text = format!("{ACCESS_TOKEN}.{}", uuid::Uuid::new_v4().simple());
        let token = Token {
            issued: Instant::now(),
            lifetime: Duration::from_secs(self.scenario.token_lifetime),
            cloud,
            client: client.to_owned(),
        };
        self.tokens.insert(text.clone(), token);
        text
    }

    /// Returns the caller's client id.
    pub fn authenticate(&self, request: &Request) -> Result<String, Refusal> {
        let refuse = |code, message| Refusal::new(401, code, message);
        let header = request.header("authorization");
        let token = header
            .and_then(|header| header.strip_prefix("Bearer "))
            .ok_or_else(|| refuse("AuthenticationFailed", "The bearer token is missing."))?;
        let token = self
            .tokens
            .get(token)
            .ok_or_else(|| refuse("InvalidAuthenticationToken", "The access token is invalid."))?;
        require(token.issued.elapsed() < token.lifetime, || {
            refuse("ExpiredAuthenticationToken", "The access token has expired.")
        })?;
        let cloud = cloud_of(&request.host);
        require(cloud.is_none_or(|cloud| cloud == token.cloud), || {
            refuse("InvalidAuthenticationTokenAudience", "The access token is for another cloud.")
        })?;
        Ok(token.client.clone())
    }
}

pub fn openid_configuration(request: &Request, tenant: &str) -> Reply {
    if tenant != TENANT {
        return unknown_tenant(tenant);
    }
    let base = format!("{}/{TENANT}", request.origin);
    let body = json!({
        "issuer": format!("{base}/v2.0"),
        "token_endpoint": format!("{base}/oauth2/v2.0/token"),
        "authorization_endpoint": format!("{base}/oauth2/v2.0/authorize"),
    });
    Reply::json(200, &body)
}

pub fn instance_discovery(request: &Request) -> Reply {
    let (origin, host) = (&request.origin, &request.host);
    let body = json!({
        "tenant_discovery_endpoint": format!("{origin}/{TENANT}/v2.0/.well-known/openid-configuration"),
        "api-version": "1.1",
        "metadata": [{ "preferred_network": host, "preferred_cache": host, "aliases": [host] }],
    });
    Reply::json(200, &body)
}

fn unknown_tenant(tenant: &str) -> Reply {
    error(400, "invalid_request", 90002, &format!("Tenant '{tenant}' not found."))
}

/// Unlike ARM's, Entra's `error` is a string, and its description runs over several lines.
fn error(status: u16, error: &str, number: u32, text: &str) -> Reply {
    let (trace, correlation) = (uuid::Uuid::new_v4(), uuid::Uuid::new_v4());
    let time = Timestamp::now().strftime("%Y-%m-%d %H:%M:%SZ").to_string();
    let description = format!(
        "AADSTS{number}: {text}\r\nTrace ID: {trace}\r\nCorrelation ID: {correlation}\r\nTimestamp: {time}"
    );
    let body = json!({
        "error": error,
        "error_description": description,
        "error_codes": [number],
        "timestamp": time,
        "trace_id": trace.to_string(),
        "correlation_id": correlation.to_string(),
    });
    Reply::json(status, &body)
}
