//! No setting and no `azure.json` may panic a parser, and what one accepts must be sound.

#![no_main]

#[path = "../../src/config/cloud_file.rs"]
mod cloud_file;
#[path = "../../src/config/ssh.rs"]
mod ssh;
#[path = "../../src/config/text.rs"]
mod text;

use cloud_file::{CloudFile, KEYS};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(typed) = str::from_utf8(data) {
        values(typed);
    }
    if let Ok(Ok(file)) = text::decode(data).map(|text| CloudFile::parse(&text)) {
        for value in KEYS.iter().filter_map(|key| file.get(key)) {
            assert!(!value.is_empty() && value == value.trim());
        }
    }
});

fn values(typed: &str) {
    let clean = text::clean(typed);
    assert_eq!(text::clean(clean), clean);
    assert_eq!(text::clean(&format!(" {typed}\r\n")), clean);
    assert!(text::items(clean).all(|item| !item.is_empty() && !item.contains(',')));

    if let Ok(duration) = text::duration(clean) {
        assert_eq!(text::duration(&format!("{}ns", duration.as_nanos())), Ok(duration));
        assert!(duration.is_zero() || clean.parse::<u64>().is_err(), "a bare number passed");
    }
    if let Ok(region) = text::region(clean) {
        assert_eq!(text::region(&region), Ok(region));
    }
    if let Some(name) = text::name(clean, "-_.()", 90) {
        assert!(!name.contains(['/', '?', '#', '%']) && name != "..");
    }
    for (name, value) in text::tags(clean).unwrap_or_default() {
        assert!(!name.is_empty() && !name.contains(['<', '>', '%', '&', '\\', '?', '/']));
        assert!(!name.contains(char::is_control) && !value.contains(char::is_control));
    }
    if let Ok(expanded) = text::expand(clean, |name| (name.len() < 4).then(String::new)) {
        assert!(expanded.len() <= clean.len());
    }
    if let Ok(key) = ssh::public_key(typed) {
        assert_eq!(ssh::public_key(&key), Ok(key));
    }
    let _ = ssh::user_name(clean);
    let _ = (text::boolean(clean), text::integer(clean, -1..=i32::MAX));
}
