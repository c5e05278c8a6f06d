//! `allot spark-submit` and `allot spark`.

mod hook;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use allot_client::BadInput;
use allot_client::{Client, ClientError};
use allot_config::Role;
use allot_proto::v1::SubmitRequest;
use allot_spark::{
    Arguments, PLUGIN_CLASS, Spark, Submit, build_plugin, install_plugin, installed_plugin, probe, set_hooks,
    uninstall_plugin,
};
use anyhow::Context;
use clap::{Args, Parser, Subcommand};
use tokio::runtime::Builder;

use super::applications::{self, OneApp};
use super::changes;
use super::global_options::{GlobalOptions, connect};
use super::sending::FollowOptions;
use crate::attach::{NewWork, StatusForm};
use crate::exit::{self, conclude};
use crate::output::{Format, console};
use crate::signals;

const HELP: &str = "`allot spark-submit` takes the options of spark-submit, which follow. The master is --master, \
                    $ALLOT_MASTER, spark.master, else 127.0.0.1:7077. Cluster mode works for Python too, and so does \
                    --num-executors.";

// The worker's program has no more of `allot` than this, which keeps every executor small.
/// The commands that a Spark driver needs on a worker.
#[derive(Debug, Parser)]
#[command(name = "allot", version)]
struct DriverArgs {
    #[command(subcommand)]
    command: ForSpark,
    #[command(flatten)]
    global: GlobalOptions,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(super) enum ForSpark {
    /// Run a Spark application; takes the options of spark-submit
    SparkSubmit,
    /// Set Spark up so that its own programs run on Allot
    #[command(subcommand)]
    Spark(SparkCommand),
}

#[derive(Debug, Subcommand)]
pub(super) enum SparkCommand {
    /// Put the driver's plug-in among Spark's jars, and have Spark's scripts use it
    Install {
        #[command(flatten)]
        spark_home: SparkHome,
        /// Only write the plug-in, to this file, for spark.driver.extraClassPath
        #[arg(long, value_name = "FILE")]
        jar: Option<PathBuf>,
    },
    /// Leave Spark as it was before `install`
    Uninstall {
        #[command(flatten)]
        spark_home: SparkHome,
    },
    /// What the plug-in starts to talk to the master
    #[command(hide = true)]
    Bridge,
    /// What the plug-in starts to learn whether a master is Allot's
    #[command(hide = true)]
    Probe { url: String },
    /// What spark-class starts, with its arguments
    #[command(hide = true)]
    Hook { words: Vec<OsString> },
}

#[derive(Debug, Args)]
pub(super) struct SparkHome {
    /// Which Spark [default: $SPARK_HOME, else the one on the PATH]
    #[arg(long, value_name = "DIR")]
    spark_home: Option<PathBuf>,
}

impl ForSpark {
    /// `words` are those after `spark-submit`. Returns the status to exit with.
    pub(super) async fn run(self, words: Vec<OsString>, global: &GlobalOptions) -> anyhow::Result<u8> {
        match self {
            Self::SparkSubmit => submit(words, global).await,
            Self::Spark(command) => manage(command, global).await,
        }
    }
}

/// What follows `spark-submit` is Spark's, although some of its options have the names of ours.
pub(super) fn split_off_submit<Program: Parser>(mut words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let is_the_command = |end: &usize| {
        Program::command()
            .try_get_matches_from(&words[..*end])
            .is_ok_and(|it| it.subcommand_name() == Some("spark-submit"))
    };
    let end = words.iter().position(|word| word == "spark-submit").map(|at| at + 1).filter(is_the_command);
    let rest = words.split_off(end.unwrap_or(words.len()));
    (words, rest)
}

/// Runs `allot` for a Spark driver on a worker.
pub(crate) fn driver_main() -> ExitCode {
    let (words, for_spark) = split_off_submit::<DriverArgs>(std::env::args_os().collect());
    let DriverArgs { command, global } = DriverArgs::parse_from(words);
    let status = conclude(Builder::new_current_thread(), exit::status, command.run(for_spark, &global));
    signals::die_if_ctrl_c_was_pressed();
    status
}

fn own_program() -> anyhow::Result<PathBuf> {
    std::env::current_exe().context("cannot tell where this program is; is /proc mounted?")
}

/// Sends a driver's local files with it. If they are too large for that, the workers may still have them.
async fn upload(client: &Client, request: &mut SubmitRequest) -> Result<(), ClientError> {
    let command = request.command.get_or_insert_default();
    let files = allot_spark::mark_uploads(command);
    if !files.is_empty() {
        match client.send_files(files).await {
            Err(ClientError::Refused(excess)) => console::warn(format_args!(
                "the application's files must exist on the workers, since they take {excess}"
            )),
            sent => command.snapshot = Some(sent?),
        }
    }
    Ok(())
}

async fn submit(words: Vec<OsString>, global: &GlobalOptions) -> anyhow::Result<u8> {
    if !global.settings.conf.is_empty() || global.settings.properties_file.is_some() {
        return Err(
            BadInput("--conf and --properties-file are Spark's here; put them after spark-submit".into()).into()
        );
    }
    let submit = Submit::read(Arguments::parse(words)?)?;
    let arguments = submit.arguments();
    if arguments.has("--help") {
        console::say(HELP);
    }
    if let Some(option) = ["--help", "--version"].into_iter().find(|option| arguments.has(option)) {
        return Err(submit.exec_for(option).into());
    }
    let masters = submit.masters(global.sources(&[Role::Client]))?;
    let one = |id: &str| OneApp { id: id.into(), format: Format { json: false } };
    if let Some(id) = arguments.value("--status") {
        applications::show(&connect(&masters).await?, one(id)).await?;
        return Ok(0);
    }
    if let Some(id) = arguments.value("--kill") {
        return changes::kill_one(&connect(&masters).await?, id).await;
    }
    if !arguments.has_application() {
        return Err(BadInput("no application was named; give its jar or Python file after the options".into()).into());
    }
    // A worker names the path by which its own program stays within reach.
    let named = std::env::var_os("ALLOT_PROGRAM").map(PathBuf::from).filter(|path| path.is_file());
    let program = named.map_or_else(own_program, Ok)?;
    submit.hide_secrets(&masters.addresses, &program)?;
    console::warn_all(&submit.warnings(&masters.addresses));
    if submit.is_cluster_mode()? {
        let (client, (mut submission, stays)) = (connect(&masters).await?, submit.for_cluster()?);
        upload(&client, &mut submission).await?;
        let follow = FollowOptions { detach: !stays, tag: false };
        return follow.send(&client, NewWork::Submit(submission.into()), StatusForm::PassedOn).await;
    }
    let spark = submit.spark()?;
    let plugin = installed_plugin(spark).map_or_else(|| build_plugin(spark, |news| console::say(news)), Ok)?;
    Err(submit.exec(&masters.addresses, &plugin, &program).into())
}

async fn manage(command: SparkCommand, global: &GlobalOptions) -> anyhow::Result<u8> {
    let find = |home: Option<PathBuf>| home.map_or_else(Spark::find, |home| Spark::at(&home));
    match command {
        SparkCommand::Install { spark_home, jar } => {
            let spark = find(spark_home.spark_home)?;
            let built = build_plugin(&spark, |news| console::say(news))?;
            let path = install_plugin(&spark, &built, &own_program()?, jar.as_deref())?;
            console::print(console::plain(&path.to_string_lossy()))?;
            let version = &spark.version;
            if jar.is_some() {
                console::say(format_args!(
                    "Spark {version} runs on Allot in client mode once that jar is in spark.driver.extraClassPath, and \
                     {PLUGIN_CLASS} in spark.plugins.defaultList"
                ));
            } else {
                for file in set_hooks(&spark, Some(&own_program()?))? {
                    console::say(format_args!("added a few lines at the end of {}", file.display()));
                }
                console::say(format_args!(
                    "Spark {version} now runs on Allot when spark://HOST:PORT is Allot's master"
                ));
            }
        }
        SparkCommand::Uninstall { spark_home } => {
            let spark = find(spark_home.spark_home)?;
            set_hooks(&spark, None)?;
            match uninstall_plugin(&spark)? {
                Some(path) => console::say(format_args!("removed {}", path.display())),
                None => console::say(format_args!("the plug-in is not installed in {}", spark.home.display())),
            }
        }
        SparkCommand::Bridge => allot_spark::bridge().await,
        SparkCommand::Probe { url } => {
            if let Some(masters) = probe::masters(&url, probe::PATIENCE, console::warn).await? {
                console::print(allot_spark::master_url(&masters))?;
            }
        }
        SparkCommand::Hook { words } => return hook::run(words, global).await,
    }
    Ok(0)
}
