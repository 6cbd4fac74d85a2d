//! `kube::Api`, with what it leaves to its caller: checked names, time limits, bounded lists, and
//! errors that name the request and never quote an answer.

use std::fmt::Debug;
use std::time::Duration;

use kube::Resource;
use kube::api::{DeleteParams, ListParams, ObjectList, Patch, PatchParams, PostParams};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{Error, with_causes};
use crate::printable::{one_line, shorten};

/// Not scaled: a faster stand-in for Azure makes Kubernetes no faster.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Together, enough for the 5,000 nodes that Kubernetes supports, many times over.
const PAGE_SIZE: u32 = 100;
const MAX_PAGES: usize = 400;
const MAX_MESSAGE: usize = 1000;

/// Makes `$view`, a struct with `metadata` and the few fields that we read, a resource of `$kind`.
/// The full types would add their parsers to every node's memory.
macro_rules! view_of {
    ($view:ty, $kind:ty) => {
        impl k8s_openapi::Resource for $view {
            const API_VERSION: &str = <$kind>::API_VERSION;
            const GROUP: &str = <$kind>::GROUP;
            const KIND: &str = <$kind>::KIND;
            const VERSION: &str = <$kind>::VERSION;
            const URL_PATH_SEGMENT: &str = <$kind>::URL_PATH_SEGMENT;
            type Scope = <$kind as k8s_openapi::Resource>::Scope;
        }

        impl k8s_openapi::Metadata for $view {
            type Ty = kube::api::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}
pub(super) use view_of;

/// `name`, if it can mean nothing but a name in a path or a selector. Names come from the shim and
/// from Azure's tags, and `kube` puts them into URLs as they are.
pub fn checked(name: &str) -> Result<&str, Error> {
    let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    plain.then_some(name).ok_or_else(|| Error::InvalidName(name.to_owned()))
}

pub struct Objects<K>(pub(super) kube::Api<K>);

impl<K: Resource + Clone + Debug + DeserializeOwned> Objects<K> {
    pub async fn get(&self, name: &str) -> Result<K, Error> {
        self.answer("GET", name, self.0.get(checked(name)?)).await
    }

    /// An answer without a UID is some other server's.
    pub async fn identify(&self, name: &str) -> Result<(String, K), Error> {
        let object = self.get(name).await?;
        let uid = object.meta().uid.clone();
        Ok((uid.ok_or_else(|| self.no_answer("GET", name, "it has no UID".into()))?, object))
    }

    pub async fn create(&self, object: &K) -> Result<K, Error>
    where
        K: Serialize,
    {
        self.answer("POST", "", self.0.create(&PostParams::default(), object)).await
    }

    /// A merge patch. One that names a `resourceVersion` conflicts if the object has changed since.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<K, Error> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        self.answer("PATCH", name, self.0.patch(checked(name)?, &params, &patch)).await
    }

    /// Makes the object, or sets these fields of it whoever has set them before.
    pub async fn apply(&self, name: &str, object: Value) -> Result<K, Error> {
        let (params, patch) = (PatchParams::apply("peerpod-azure").force(), Patch::Apply(object));
        self.answer("PATCH", name, self.0.patch(checked(name)?, &params, &patch)).await
    }

    /// A strategic patch, which leaves others' conditions alone.
    pub async fn patch_status(&self, name: &str, patch: Value) -> Result<K, Error> {
        let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
        self.answer("PATCH", name, self.0.patch_status(checked(name)?, &params, &patch)).await
    }

    /// One that is gone already counts as deleted.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        let params = DeleteParams::background();
        match self.answer("DELETE", name, self.0.delete(checked(name)?, &params)).await {
            Err(error) if !error.proves_absence() => Err(error),
            _ => Ok(()),
        }
    }

    /// The objects that `params` selects, for a person's command: it can afford larger pages.
    pub async fn select(&self, params: ListParams) -> Result<Vec<K>, Error> {
        self.pages(params.limit(5 * PAGE_SIZE), |object| object).await
    }

    /// What `keep` takes from each object that `fields` selects: all pages of one snapshot, or an error.
    pub async fn list<T>(&self, fields: &str, keep: impl Fn(K) -> T) -> Result<Vec<T>, Error> {
        self.pages(ListParams::default().fields(fields).limit(PAGE_SIZE), keep).await
    }

    async fn pages<T>(
        &self,
        mut params: ListParams,
        keep: impl Fn(K) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut found = Vec::new();
        for _ in 0..MAX_PAGES {
            let ObjectList { metadata, items, .. } =
                self.answer("GET", "", self.0.list(&params)).await?;
            found.extend(items.into_iter().map(&keep));
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(found);
            }
            if found.len() > MAX_PAGES * PAGE_SIZE as usize {
                break;
            }
        }
        Err(self.no_answer(
            "GET",
            "",
            format!("the list has over {MAX_PAGES} pages of {PAGE_SIZE}"),
        ))
    }

    pub async fn answer<T>(
        &self,
        method: &str,
        name: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let cause = match tokio::time::timeout(TIME_LIMIT, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            // The library takes any JSON for a Status, and then loses the HTTP code.
            Ok(Err(kube::Error::Api(status))) if status.code == 0 => {
                "a failure that is not the API server's own, as from a proxy".to_owned()
            }
            Ok(Err(kube::Error::Api(status))) => {
                return Err(Error::Refused {
                    request: self.request(method, name),
                    code: status.code,
                    reason: status.reason,
                    message: shorten(&one_line(&status.message), MAX_MESSAGE),
                });
            }
            // serde's own message can quote the body.
            Ok(Err(kube::Error::SerdeError(error))) => {
                format!("unexpected content at column {}", error.column())
            }
            Ok(Err(error)) => with_causes(&error),
            Err(_) => format!("timed out after {TIME_LIMIT:?}"),
        };
        Err(self.no_answer(method, name, cause))
    }

    fn no_answer(&self, method: &str, name: &str, cause: String) -> Error {
        Error::NoAnswer { request: self.request(method, name), cause }
    }

    fn request(&self, method: &str, name: &str) -> String {
        format!("{method} {}/{name}", self.0.resource_url()).trim_end_matches('/').to_owned()
    }
}
