//! Which cloud to talk to, and as whom.

use std::path::{Path, PathBuf};

use url::Url;

use super::reader::{Reader, Source, read_file};
use super::setting::Setting;
use super::table::*;
use super::text::{self, Parsed};
use crate::azure::{Account, Login, ResourceId};
use crate::secret::Secret;

#[derive(Clone, Copy)]
struct Cloud {
    authority: &'static str,
    arm: &'static str,
    audience: &'static str,
}

const PUBLIC: Cloud = Cloud {
    authority: "https://login.microsoftonline.com",
    arm: "https://management.azure.com",
    audience: "https://management.core.windows.net/",
};
const US_GOVERNMENT: Cloud = Cloud {
    authority: "https://login.microsoftonline.us",
    arm: "https://management.usgovcloudapi.net",
    audience: "https://management.core.usgovcloudapi.net",
};
const CHINA: Cloud = Cloud {
    authority: "https://login.chinacloudapi.cn",
    arm: "https://management.chinacloudapi.cn",
    audience: "https://management.core.chinacloudapi.cn",
};

/// Who runs the command. Only a person's command falls back to the Azure CLI's login.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    Daemon,
    Person,
}

pub fn account(r: &mut Reader, runner: Runner) -> Option<Account> {
    let arm_endpoint = r.optional(&ARM_ENDPOINT, https);
    let authority = r.optional(&AUTHORITY_HOST, https);
    // The workload identity webhook sets the authority, and nothing else that names the cloud.
    let implied = [(AUTHORITY_HOST, &authority), (ARM_ENDPOINT, &arm_endpoint)]
        .into_iter()
        .find_map(|(setting, url)| Some((cloud_at(url.as_ref()?)?, r.source(&setting)?)));
    let cloud = match implied.filter(|_| r.source(&CLOUD) == Some(Source::Default)) {
        Some((name, source)) => r.parse(&CLOUD, name, source, cloud),
        None => r.optional(&CLOUD, cloud),
    };
    let login = login(r, runner);
    let cloud = cloud?;
    Some(Account {
        arm_endpoint: arm_endpoint.or(cloud.arm.parse().ok())?,
        authority: authority.or(cloud.authority.parse().ok())?,
        audience: cloud.audience.into(),
        login: login?,
    })
}

fn cloud(name: &str) -> Result<Cloud, &'static str> {
    // The cloud provider says AzurePublicCloud, and the Azure CLI says AzureCloud.
    let name = name.replace([' ', '-', '_'], "").to_ascii_lowercase();
    if name == "azurecloud" {
        return Ok(PUBLIC);
    }
    match name.trim_start_matches("azure").trim_end_matches("cloud") {
        "public" => Ok(PUBLIC),
        "usgovernment" | "usgov" => Ok(US_GOVERNMENT),
        "china" => Ok(CHINA),
        _ => Err("a cloud that we know: public, usgovernment or china"),
    }
}

/// The name of the sovereign cloud whose Entra or Resource Manager is at `url`.
fn cloud_at(url: &Url) -> Option<&'static str> {
    let origin = url.origin().ascii_serialization();
    let clouds = [("usgovernment", US_GOVERNMENT), ("china", CHINA)].into_iter();
    let mut found = clouds.filter(|(_, cloud)| [cloud.authority, cloud.arm].contains(&&*origin));
    found.next().map(|(name, _)| name)
}

fn https(text: &str) -> Result<Url, &'static str> {
    let bare = |url: &Url| url.username().is_empty() && url.path() == "/" && url.query().is_none();
    let url = text.parse::<Url>().ok();
    url.filter(|url| url.scheme() == "https" && bare(url))
        .ok_or("https://HOST or https://HOST:PORT")
}

fn login(r: &mut Reader, runner: Runner) -> Option<Login> {
    let managed = r.switch(&MANAGED_IDENTITY).then_some(MANAGED_IDENTITY);
    let others = [CLIENT_SECRET, FEDERATED_TOKEN_FILE];
    // The chart names the file whatever kind of login its Secret holds.
    let is_there = r.text(&CLIENT_SECRET_FILE).is_some_and(|path| Path::new(&path).exists());
    let is_alone = others.iter().all(|other| r.source(other).is_none());
    let is_overridden = matches!(r.source(&CLIENT_SECRET), Some(Source::Flag(_)));
    let secret_file = (is_there && !is_overridden || is_alone).then_some(CLIENT_SECRET_FILE);
    let candidates = managed.into_iter().chain(secret_file).chain(others);
    // A node's azure.json must not win over the identity that was given to our pod.
    let chosen = candidates
        .filter_map(|setting| Some((setting, r.source(&setting)?)))
        .min_by_key(|(_, source)| source.is_file());

    match chosen.map(|(setting, _)| setting) {
        Some(MANAGED_IDENTITY) => Some(managed_identity(r)),
        Some(CLIENT_SECRET) => {
            let application = application(r, &CLIENT_SECRET);
            let secret = r.optional(&CLIENT_SECRET, |text| Parsed::Ok(text.into()))?;
            let (tenant_id, client_id) = application?;
            Some(Login::ClientSecret { tenant_id, client_id, secret })
        }
        Some(CLIENT_SECRET_FILE) => {
            let application = application(r, &CLIENT_SECRET_FILE);
            let readable = |path: &str| read_secret(Path::new(path)).map(|_| path.into());
            let path = r.optional(&CLIENT_SECRET_FILE, readable)?;
            let (tenant_id, client_id) = application?;
            Some(Login::ClientSecretFile { tenant_id, client_id, path, read: read_secret })
        }
        Some(_) => {
            let application = application(r, &FEDERATED_TOKEN_FILE);
            let token_file = r.optional(&FEDERATED_TOKEN_FILE, str::parse::<PathBuf>)?;
            let (tenant_id, client_id) = application?;
            Some(Login::WorkloadIdentity { tenant_id, client_id, token_file })
        }
        None if runner == Runner::Person => {
            Some(Login::AzureCli { tenant_id: r.optional(&TENANT_ID, tenant) })
        }
        None => {
            if !r.file_unreadable {
                r.problem(
                    "no login is set: expected AZURE_CLIENT_SECRET, AZURE_FEDERATED_TOKEN_FILE (which \
                     the workload identity webhook sets) or AZURE_USE_MANAGED_IDENTITY=true"
                        .into(),
                );
            }
            None
        }
    }
}

/// The secret in a file, without the line break that an editor adds.
fn read_secret(path: &Path) -> Parsed<Secret> {
    match text::clean(&read_file(path)?) {
        "" => Err("a file that holds the secret, and it is empty".into()),
        secret => Ok(secret.into()),
    }
}

/// The tenant and the client id that go with `credential`.
fn application(r: &mut Reader, credential: &Setting) -> Option<(String, String)> {
    for setting in [TENANT_ID, CLIENT_ID] {
        if r.source(&setting).is_none() {
            r.missing(&setting, &format!(", but {} is", credential.name()));
        }
    }
    let tenant_id = r.optional(&TENANT_ID, tenant);
    tenant_id.zip(r.optional(&CLIENT_ID, identifier))
}

fn managed_identity(r: &mut Reader) -> Login {
    const KEY: &str = "userAssignedIdentityID";
    let identity = |text: &str| match text.parse::<ResourceId>() {
        Ok(id) => Ok(id.to_string()),
        Err(_) => identifier(text),
    };
    // The file's aadClientId belongs to its client secret, and not to the node.
    let id = if r.source(&CLIENT_ID).is_some_and(|source| !source.is_file()) {
        r.optional(&CLIENT_ID, identity)
    } else {
        let id = r.file.get(KEY).map(str::to_owned);
        id.and_then(|id| r.parse(&CLIENT_ID, &id, Source::File(KEY), identity))
    };
    Login::ManagedIdentity { id }
}

fn tenant(text: &str) -> Result<String, &'static str> {
    let domain = || text::name(text, "-.", 253).filter(|name| name.is_ascii());
    let tenant = guid(text).or_else(domain);
    tenant.ok_or("a tenant's id or domain name")
}

/// A subscription's or a client's id.
pub fn identifier(text: &str) -> Result<String, &'static str> {
    guid(text).ok_or("a GUID, such as 00000000-0000-0000-0000-000000000000")
}

/// In any case, and with or without braces.
fn guid(text: &str) -> Option<String> {
    uuid::Uuid::try_parse(text).ok().map(|id| id.to_string())
}
