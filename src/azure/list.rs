//! Lists, which ARM gives a page at a time.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tracing::warn;

use super::request::Target;
use super::{Arm, Error, Request};

const MAX_PAGES: usize = 1000;
/// Four times the VMs that a subscription may have in a region.
const MAX_ITEMS: usize = 100_000;
const MAX_BYTES: usize = 128 << 20;

impl Arm {
    /// Reads every page of a list. One odd item is left out rather than fail the rest.
    pub async fn list<T: DeserializeOwned>(&self, first: Request) -> Result<Vec<T>, Error> {
        self.list_with_cost(first).await.map(|(items, _)| items)
    }

    /// Also returns how many pages it took.
    pub(super) async fn list_with_cost<T: DeserializeOwned>(
        &self,
        first: Request,
    ) -> Result<(Vec<T>, u32), Error> {
        let unreadable = |cause: String| Error::Unreadable { call: first.call.clone(), cause };
        let (mut items, mut count, mut bytes) = (Vec::new(), 0, 0);
        let mut links = HashSet::new();
        let mut request = first.clone();
        loop {
            let answer = self.send(request).await?;
            let Page { value, next_link } = answer.json()?;
            items.extend(value.readable);
            count += value.count;
            bytes += answer.body.len();
            if count > MAX_ITEMS || bytes > MAX_BYTES || links.len() >= MAX_PAGES {
                return Err(unreadable(format!(
                    "the list has over {MAX_ITEMS} items, {MAX_PAGES} pages or {} MiB",
                    MAX_BYTES >> 20
                )));
            }
            let Some(link) = next_link.filter(|link| !link.is_empty()) else { break };
            let url = link.parse().map_err(|_| unreadable("nextLink is not a URL".into()))?;
            if !links.insert(link) {
                return Err(unreadable("the list does not end: its nextLink repeats".into()));
            }
            request = Request { target: Target::Link(url), ..first.clone() };
        }
        if count > items.len() {
            warn!("{}: skipped {} items of an unknown form", first.call, count - items.len());
        }
        Ok((items, links.len() as u32 + 1))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: DeserializeOwned")]
pub(super) struct Page<T> {
    pub value: Items<T>,
    next_link: Option<String>,
}

/// Read one at a time, so that a page takes no more memory than the items that we keep.
pub(super) struct Items<T> {
    pub readable: Vec<T>,
    count: usize,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self { readable: Vec::new(), count: 0 })
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Items<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        while let Some(item) = array.next_element::<&RawValue>()? {
            self.count += 1;
            if self.count <= MAX_ITEMS {
                self.readable.extend(serde_json::from_str(item.get()).ok());
            }
        }
        Ok(self)
    }
}
