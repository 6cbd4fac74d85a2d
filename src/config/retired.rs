//! Variables of cloud-api-adaptor's older releases, which its ConfigMaps may still hold.

use super::reader::Reader;
use super::table::INITDATA;
use super::text;

const SECURE_COMMS: &str = "SECURE_COMMS";
const GLOBAL_INITDATA: &str = "GLOBAL_INITDATA";

/// What became of a variable that is ignored, unless it is switched off in any case.
pub(super) fn warning(name: &str, value: &str) -> Option<String> {
    let fate = match name {
        "AA_KBC_PARAMS" => "name the key broker in the aa.toml and cdh.toml of INITDATA",
        "ENABLE_SCRATCH_DISK" | "ENABLE_SCRATCH_ENCRYPTION" => "set ENABLE_SCRATCH_SPACE",
        "PEER_PODS_DIR" => "set PODS_DIR",
        "CRI_RUNTIME_ENDPOINT" | "DISABLE_CLOUD_CONFIG" | GLOBAL_INITDATA => "remove it",
        _ if name.starts_with("SECURE_COMMS_") => "remove it",
        _ => return None,
    };
    is_on(value).then(|| {
        format!("the variable {name} is from an older cloud-api-adaptor, and is ignored; {fate}")
    })
}

/// A pod must not run without a protection that its operator believes to be on.
pub(super) fn refuse_protections(r: &mut Reader) {
    if r.raw(SECURE_COMMS).is_some_and(|value| is_on(&value)) {
        r.problem(format!(
            "{SECURE_COMMS} asks for an attested SSH channel to each VM, which peerpod-azure does not \
             have: expected it removed, once mutual TLS and an agent policy in INITDATA will do"
        ));
    }
    if r.raw(GLOBAL_INITDATA).is_some() && r.source(&INITDATA).is_none() {
        r.problem(format!(
            "{GLOBAL_INITDATA} is ignored, so pods would run without its policy: expected INITDATA \
             in its place"
        ));
    }
}

fn is_on(value: &str) -> bool {
    let value = text::clean(value);
    !value.is_empty() && text::boolean(value) != Ok(false)
}
