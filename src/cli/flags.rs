//! Gives a command the flags of the settings that it reads.

use std::marker::PhantomData;

use clap::{ArgMatches, Command, Error, FromArgMatches};

use crate::config::{self, Config, Input, Invalid, Origin};

/// The flags of configuration `C`, to be flattened into a command's arguments.
pub struct Flags<C> {
    input: Input,
    config: PhantomData<C>,
}

impl<C: Config> Flags<C> {
    /// Reads the flags, the environment and `azure.json`. An error makes the process exit with 2.
    pub fn load(self) -> Result<C, Invalid> {
        self.load_with_origins().map(|(config, _)| config)
    }

    pub fn load_with_origins(mut self) -> Result<(C, Vec<Origin>), Invalid> {
        self.input.environment = std::env::vars_os().collect();
        config::load(self.input)
    }
}

impl<C: Config> clap::Args for Flags<C> {
    fn augment_args(command: Command) -> Command {
        command.args(C::GROUPS.iter().flat_map(|group| {
            let args = group.settings.iter().filter_map(|setting| setting.arg());
            args.map(|arg| arg.help_heading(group.heading))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<C: Config> FromArgMatches for Flags<C> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let settings = C::GROUPS.iter().flat_map(|group| group.settings);
        let flags = settings.filter_map(|setting| {
            let flag = setting.flag?;
            Some((flag, matches.get_many(flag)?.cloned().collect()))
        });
        Ok(Self {
            input: Input { flags: flags.collect(), ..Input::default() },
            config: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
