//! Accepts the command lines of cloud-api-adaptor, so that its chart can run this binary.

use std::ffi::OsString;
use std::path::Path;

use crate::config;

/// Rewrites `args`, program name included, into what clap expects.
///
/// `optionals` is the variable whose words upstream's entry point adds to the command line.
pub fn rewrite(args: impl IntoIterator<Item = OsString>, optionals: &str) -> Vec<OsString> {
    let mut args = args.into_iter();
    let program = args.next().unwrap_or_default();
    let mut args: Vec<_> = args.collect();

    let name = Path::new(&program).file_name().unwrap_or_default();
    if name == "entrypoint.sh" || name == "azure" {
        let first = args.first().map(|first| first.to_string_lossy());
        if first.is_none_or(|first| first.starts_with('-')) {
            args.insert(0, "serve".into());
        }
        if serves(&args) {
            args.splice(1..1, optionals.split_whitespace().map(OsString::from));
        }
    }
    if (name == "ip" || name == "iptables") && cfg!(feature = "sim") {
        args.splice(0..0, ["simulate", &format!("--{}", name.display()), "--"].map(OsString::from));
    }
    double_dashes(&mut args);
    args.insert(0, "peerpod-azure".into());
    args
}

fn serves(args: &[OsString]) -> bool {
    args.first().is_some_and(|command| command == "serve" || command == "azure")
}

/// Go's flags take one dash or two.
fn double_dashes(args: &mut [OsString]) {
    // `serve` has no short flags to run together, so even a misspelt flag is a long one.
    let all_long = serves(args);
    let mut args = args.iter_mut().take_while(|arg| *arg != "--");
    while let Some(arg) = args.next() {
        let Some(flag) = arg.to_str().and_then(|arg| arg.strip_prefix('-')) else {
            continue;
        };
        let one_dash = !flag.starts_with('-');
        let flag = flag.trim_start_matches('-');
        let name = flag.split_once('=').map_or(flag, |(name, _)| name);
        let takes_value = config::flag_takes_value(name);
        let value_follows = takes_value == Some(true) && name == flag;
        let long = takes_value.is_some() || matches!(name, "help" | "version");
        if one_dash && (long || all_long && name.len() > 1) {
            *arg = format!("--{flag}").into();
        }
        if value_follows {
            args.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(line: &str, optionals: &str) -> String {
        let args = rewrite(line.split(' ').map(OsString::from), optionals);
        args[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_entry_point_serves_with_the_optionals() {
        for (line, expected) in [
            ("/usr/local/bin/entrypoint.sh", "serve --zone 2"),
            ("entrypoint.sh azure", "azure --zone 2"),
            ("entrypoint.sh -zone 3", "serve --zone 2 --zone 3"),
            ("entrypoint.sh version", "version"),
            ("peerpod-azure serve", "serve"),
        ] {
            assert_eq!(rewritten(line, " -zone\t2\n"), expected);
        }
    }

    #[test]
    fn only_flags_gain_a_dash() {
        for (line, expected) in [
            ("x azure -secret -region -spot -tags=a=b", "azure --secret -region --spot --tags=a=b"),
            ("x azure -h -bogus", "azure -h --bogus"),
            ("x vm list -ojson -resourcegroup g", "vm list -ojson --resourcegroup g"),
            ("x simulate -- find -socket", "simulate -- find -socket"),
        ] {
            assert_eq!(rewritten(line, ""), expected);
        }
    }
}
