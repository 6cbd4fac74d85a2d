//! Gives a command the flags of the settings that it reads.

use std::marker::PhantomData;

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches, Command, Error, FromArgMatches};

use super::output;
use crate::cluster::{self, Cluster};
use crate::config::{self, Config, Input, Origin};

const FROM_CLUSTER: &str = "from-cluster";

/// Which of the caller's clusters is meant.
#[derive(Clone, Default, clap::Args)]
pub struct Kubeconfig {
    /// The kubeconfig's context, if not its current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Kubeconfig {
    pub async fn cluster(&self) -> Result<Cluster, cluster::Error> {
        Cluster::of_context(self.context.as_deref().map(config::clean)).await
    }

    pub fn names_context(&self) -> bool {
        self.context.is_some()
    }
}

/// The flags of configuration `C`, to be flattened into a command's arguments.
pub struct Flags<C> {
    pub kubeconfig: Kubeconfig,
    pub from_cluster: bool,
    input: Input,
    config: PhantomData<C>,
}

impl<C: Config> Flags<C> {
    /// Reads every layer of settings. Bad ones make the process exit with 2.
    pub async fn load(&self) -> anyhow::Result<C> {
        self.load_with_origins().await.map(|(config, _)| config)
    }

    /// The same flags, for a configuration that reads fewer of them.
    pub fn for_config<D>(self) -> Flags<D> {
        let Self { kubeconfig, from_cluster, input, .. } = self;
        Flags { kubeconfig, from_cluster, input, config: PhantomData }
    }

    pub async fn load_with_origins(&self) -> anyhow::Result<(C, Vec<Origin>)> {
        let mut input = Input { environment: std::env::vars_os().collect(), ..self.input.clone() };
        if self.from_cluster {
            let read = async { self.kubeconfig.cluster().await?.installed_settings().await };
            input.installed = read.await.context("cannot read the settings from the cluster")?;
            let installed = input.installed.variables.iter();
            for warning in config::ignored(installed.map(|(name, text)| (name.into(), text.into())))
            {
                output::note(&format!("warning: in the cluster, {warning}"));
            }
        }
        let hint = "If the chart is installed, --from-cluster takes the settings from there.";
        config::load(input).map_err(|invalid| match C::IS_PERSONS && !self.from_cluster {
            true => invalid.with_hint_for_missing(hint).into(),
            false => invalid.into(),
        })
    }
}

impl<C: Config> clap::Args for Flags<C> {
    fn augment_args(mut command: Command) -> Command {
        if C::IS_PERSONS {
            let help = "Take the settings that are installed in the cluster, but not its login";
            let flag = Arg::new(FROM_CLUSTER).long(FROM_CLUSTER).action(ArgAction::SetTrue);
            let context = Kubeconfig::augment_args(Command::new(""));
            command = command.arg(flag.help(help)).args(context.get_arguments());
        }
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
        let kubeconfig = C::IS_PERSONS.then(|| Kubeconfig::from_arg_matches(matches));
        Ok(Self {
            kubeconfig: kubeconfig.transpose()?.unwrap_or_default(),
            from_cluster: C::IS_PERSONS && matches.get_flag(FROM_CLUSTER),
            input: Input { flags: flags.collect(), ..Input::default() },
            config: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
