//! Azure resource ids.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The path that names a resource, such as `/subscriptions/…/virtualNetworks/v/subnets/s`.
///
/// Azure changes the letter case of ids at will, so equality ignores it. An id is always safe to
/// use as the path of a URL: it cannot climb out of its place or smuggle in a query.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ResourceId(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an Azure resource id such as /subscriptions/…/resourceGroups/…/providers/…")]
pub struct InvalidId(String);

impl ResourceId {
    /// Azure's longest names make an id of about 500 bytes.
    const MAX_LEN: usize = 2048;

    /// `self` followed by `path`, such as `subnets/pods`.
    pub fn join(&self, path: &str) -> Result<Self, InvalidId> {
        format!("{self}/{path}").parse()
    }

    /// Another resource of the same provider in the same group.
    pub fn sibling(&self, kind: &str, name: &str) -> Option<Self> {
        self.parent()?.join(&format!("{kind}/{name}")).ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The segment after the first `key`, such as `resourceGroups`.
    pub fn segment(&self, key: &str) -> Option<&str> {
        self.pairs().find(|(k, _)| k.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// Whether this names a resource of `kind`, such as `Microsoft.Network/virtualNetworks/subnets`.
    pub fn is_a(&self, kind: &str) -> bool {
        let mut pairs = self.pairs().skip_while(|(key, _)| !key.eq_ignore_ascii_case("providers"));
        let Some((_, provider)) = pairs.next() else {
            return false;
        };
        let parts: Vec<&str> = [provider].into_iter().chain(pairs.map(|(key, _)| key)).collect();
        parts.join("/").eq_ignore_ascii_case(kind)
    }

    /// The resource that holds this one: a subnet's virtual network, an image version's image.
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplitn(3, '/').nth(2)?.parse().ok()
    }

    /// Whether this is `prefix` or lies below it. Whole segments only: `/g/prod` does not admit
    /// `/g/production`.
    pub fn is_within(&self, prefix: &str) -> bool {
        let prefix = prefix.trim_end_matches('/');
        self.0.split_at_checked(prefix.len()).is_some_and(|(head, rest)| {
            head.eq_ignore_ascii_case(prefix) && (rest.is_empty() || rest.starts_with('/'))
        })
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut segments = self.0.split('/').skip(1);
        std::iter::from_fn(move || segments.next().zip(segments.next()))
    }
}

impl FromStr for ResourceId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let invalid = || InvalidId(text.chars().take(300).collect());
        if text.len() > Self::MAX_LEN {
            return Err(invalid());
        }
        let plain = |segment: &&str| {
            segment.chars().any(|c| c != '.')
                && segment.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c))
        };
        let id = text.trim_end_matches('/');
        let segments: Vec<&str> = id.strip_prefix('/').unwrap_or_default().split('/').collect();
        if segments.len().is_multiple_of(2) && segments.iter().all(plain) {
            Ok(Self(id.to_owned()))
        } else {
            Err(invalid())
        }
    }
}

impl TryFrom<String> for ResourceId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        text.parse()
    }
}

impl PartialEq for ResourceId {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_lowercase() == other.0.to_lowercase()
    }
}

impl Hash for ResourceId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_lowercase().hash(state);
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Azure's way of pointing at another resource.
#[derive(Clone, Debug, Deserialize)]
pub struct Reference {
    pub id: ResourceId,
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUBNET: &str =
        "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v/subnets/n";

    #[test]
    fn an_id_knows_its_kind_and_parts_in_any_case() {
        let id: ResourceId = format!("{}/", SUBNET.to_uppercase()).parse().unwrap();
        assert_eq!(id, SUBNET.parse().unwrap());
        assert!(id.is_a("Microsoft.Network/virtualNetworks/subnets"));
        assert!(!id.is_a("Microsoft.Network/virtualNetworks"));
        assert!(id.parent().unwrap().is_a("Microsoft.Network/virtualNetworks"));
        assert_eq!((id.segment("resourcegroups"), id.name()), (Some("G"), "N"));
    }

    #[test]
    fn an_id_cannot_leave_its_path() {
        for text in
            ["", "/", "a/b", "/a", "/a/../b/c", "/a/b?x=1", "/a/b#c", "/a/%2e%2e", "//a/b/c"]
        {
            assert!(text.parse::<ResourceId>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_prefix_matches_whole_segments() {
        let id: ResourceId = "/CommunityGalleries/prod-1/Images/i".parse().unwrap();
        assert!(id.is_within("/communitygalleries/prod-1/"));
        assert!(!id.is_within("/CommunityGalleries/prod"));
    }
}
