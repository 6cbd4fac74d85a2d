//! What a setting is, and how it becomes a flag.

use clap::{Arg, ArgAction};

/// Settings that belong together: a heading in `--help`, and a table in the manual.
#[derive(Debug)]
pub struct Group {
    pub heading: &'static str,
    pub settings: &'static [Setting],
}

pub fn settings(groups: &[Group]) -> impl Iterator<Item = &Setting> {
    groups.iter().flat_map(|group| group.settings)
}

/// One setting. It has a variable, a flag or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Its variables. If there are two, they may not disagree.
    pub variables: &'static [&'static str],
    pub flag: Option<&'static str>,
    /// Its key in `azure.json`.
    pub key: Option<&'static str>,
    pub default: Option<&'static str>,
    pub kind: Kind,
    pub scope: Scope,
    pub merge: Merge,
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One value, with its placeholder for `--help`.
    Value(&'static str),
    /// A value that is never shown.
    Secret,
    /// A boolean. Its flag alone means true.
    Switch,
    /// A path. Each machine has its own files, so it is never taken from the cluster.
    Path,
}

/// Where a setting may be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// To one process. No cluster may say where a person's token is sent, or what is logged.
    Process,
    /// For all pods. A person's command may take it from the cluster.
    Daemon,
    /// The same, or in a profile.
    Profile,
}

/// What becomes of a value when a higher layer has one too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Replaced,
    /// A list to which each flag adds. A profile's replaces it.
    FlagsAdd,
    /// A list to which flags and a profile add.
    AllAdd,
    /// It is also void in a profile that sets the setting of this name, which it belongs to.
    VoidedBy(&'static str),
}

impl Setting {
    /// The name by which messages and the manual know it.
    pub fn name(&self) -> String {
        match self.variables.first() {
            Some(variable) => (*variable).to_owned(),
            None => format!("--{}", self.flag.unwrap_or_default()),
        }
    }

    /// Its flag. Clap only collects the text, so that all bad values can be reported together.
    pub fn arg(&self) -> Option<Arg> {
        let flag = self.flag?;
        let mut help = self.help.to_owned();
        if !self.variables.is_empty() {
            help += &format!(" [env: {}]", self.variables.join(" or "));
        }
        if let Some(default) = self.default {
            help += &format!(" [default: {default}]");
        }
        let arg = Arg::new(flag).long(flag).help(help).action(ArgAction::Append);
        Some(match self.kind {
            Kind::Switch => arg
                .value_name("BOOL")
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true"),
            Kind::Secret => arg.value_name("SECRET").allow_hyphen_values(true),
            Kind::Path => arg.value_name("PATH"),
            Kind::Value(placeholder) => arg.value_name(placeholder).allow_negative_numbers(true),
        })
    }
}

/// Declares groups of settings, and `ALL`, which lists them. A setting's doc comment is its help.
macro_rules! table {
    ($($group:ident $heading:literal {
        $(
            #[doc = $help:literal]
            $name:ident: $kind:expr, $scope:ident
            $(, merge $merge:expr)?
            $(, env $($variable:literal)|+)?
            $(, flag $flag:literal)?
            $(, key $key:literal)?
            $(, default $default:literal)?;
        )+
    })+) => {
        $(
            pub const $group: Group = Group { heading: $heading, settings: &[$($name),+] };
            $(
                #[doc = $help]
                pub const $name: Setting = Setting {
                    variables: &[$($($variable),+)?],
                    flag: table!(@option $($flag)?),
                    key: table!(@option $($key)?),
                    default: table!(@option $($default)?),
                    kind: $kind,
                    scope: $scope,
                    merge: table!(@merge $($merge)?),
                    help: $help.trim_ascii(),
                };
            )+
        )+
        pub const ALL: &[Group] = &[$($group),+];
    };
    (@merge) => { Replaced };
    (@merge $merge:expr) => { $merge };
    (@option) => { None };
    (@option $value:literal) => { Some($value) };
}
pub(super) use table;
