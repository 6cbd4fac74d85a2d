//! What a setting is, and how it becomes a flag.

use clap::{Arg, ArgAction};

/// Settings that belong together: a heading in `--help`, and a table in the manual.
#[derive(Debug)]
pub struct Group {
    pub heading: &'static str,
    pub settings: &'static [Setting],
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
    /// A list to which each flag adds, on top of the variable's items.
    Growing,
}

impl Setting {
    pub(super) fn names_file(&self) -> bool {
        self.kind == Kind::Value("PATH")
    }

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
            Kind::Growing => arg.value_name("LIST"),
            Kind::Value(placeholder) => arg.value_name(placeholder).allow_negative_numbers(true),
        })
    }
}

/// Declares groups of settings, and `ALL`, which lists them. A setting's doc comment is its help.
macro_rules! settings {
    ($($group:ident $heading:literal {
        $(
            #[doc = $help:literal]
            $name:ident: $kind:expr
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
                    flag: settings!(@option $($flag)?),
                    key: settings!(@option $($key)?),
                    default: settings!(@option $($default)?),
                    kind: $kind,
                    help: $help.trim_ascii(),
                };
            )+
        )+
        pub const ALL: &[Group] = &[$($group),+];
    };
    (@option) => { None };
    (@option $value:literal) => { Some($value) };
}
pub(super) use settings;
