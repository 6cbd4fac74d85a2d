//! Azure's regions.

/// Azure writes a region now as `eastus2`, and now as `East US 2`.
pub fn same_region(one: &str, other: &str) -> bool {
    one.replace(' ', "").eq_ignore_ascii_case(&other.replace(' ', ""))
}
