//! Resource ids as people paste them.

use super::text::{self, Parsed};
use crate::azure::ResourceId;

pub const VIRTUAL_NETWORK: &str = "Microsoft.Network/virtualNetworks";
pub const SUBNET: &str = "Microsoft.Network/virtualNetworks/subnets";

/// The id of a resource of `kind`, such as `Microsoft.Network/routeTables`.
pub fn resource_id(text: &str, kind: &str) -> Parsed<ResourceId> {
    let text = text::clean(text);
    // Copied from the portal's address bar, or selected by a double click, it lacks its first slash.
    let id = format!("/{}", text.trim_start_matches('/')).parse::<ResourceId>();
    let placed =
        |id: &ResourceId| id.is_within("/subscriptions") && id.segment("resourceGroups").is_some();
    match id.ok().filter(placed) {
        Some(id) if id.is_a(kind) => Ok(id),
        Some(id) if kind == SUBNET && id.is_a(VIRTUAL_NETWORK) => {
            Err("a subnet's id, but this is a virtual network's: add /subnets/NAME".into())
        }
        _ => {
            let (provider, types) = kind.split_once('/').unwrap_or_default();
            let path = types.replace('/', "/NAME/");
            Err(format!(
                "an id such as /subscriptions/…/resourceGroups/…/providers/{provider}/{path}/NAME"
            ))
        }
    }
}
