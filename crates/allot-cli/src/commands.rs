//! `allot`: picks the subcommand, and carries out those that are a call or two to the master.

pub(crate) mod logs;
pub(crate) mod manuals;
pub(crate) mod plan;
pub(crate) mod profile;
pub(crate) mod run;
pub(crate) mod send;
pub(crate) mod spark;
pub(crate) mod submit;
pub(crate) mod tokens;
pub(crate) mod usage;
pub(crate) mod workers;
pub(crate) mod yarn;

use std::ffi::OsString;
use std::process::ExitCode;

use allot_client::{Client, ClientError};
use allot_config::{Masters, Role};
use allot_proto::v1::{Application, RerunRequest};
use clap::{CommandFactory, Parser};
use serde_json::Value;
use tokio::runtime::Builder;

use crate::args::{self, ClientArgs, Command, Format, OneApp, OneWorker, Query, RerunArgs};
use crate::commands::send::Work;
use crate::daemon::check;
use crate::daemon::local_cluster;
use crate::exit::{self, OWN_FAILURE, Usage, conclude};
use crate::following::{self, Closed, Following};
use crate::output::console;
use crate::output::json;
use crate::output::tables;
use crate::signals;

/// What follows `spark-submit` is Spark's, although some of its options have the names of ours.
fn split_off_spark_submit(mut words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let is_the_command = |end: &usize| {
        ClientArgs::try_parse_from(&words[..*end]).is_ok_and(|args| matches!(args.command, Command::SparkSubmit))
    };
    let end = words.iter().position(|word| word == "spark-submit").map(|at| at + 1).filter(is_the_command);
    let rest = words.split_off(end.unwrap_or(words.len()));
    (words, rest)
}

/// Runs `allot`.
pub fn client_main() -> ExitCode {
    if let Some(status) = allot_worker::become_executor_if_asked() {
        return status;
    }
    let (words, for_spark) = split_off_spark_submit(std::env::args_os().collect());
    let args = match ClientArgs::try_parse_from(words) {
        Ok(args) => args,
        Err(error) => {
            let lenient = ClientArgs::command().ignore_errors(true).try_get_matches().ok();
            if error.use_stderr() && lenient.is_some_and(|it| matches!(it.subcommand_name(), Some("run" | "wait"))) {
                let _ = error.print();
                return OWN_FAILURE.into();
            }
            error.exit()
        }
    };
    let passes_status_on = matches!(args.command, Command::Run(_) | Command::Query(Query::Wait(_)));
    let is_daemon = matches!(args.command, Command::Local(_));
    let status = conclude(
        Builder::new_current_thread(),
        if passes_status_on { |_| OWN_FAILURE } else { exit::status },
        dispatch(args, for_spark),
    );
    if !is_daemon {
        signals::die_if_ctrl_c_was_pressed();
    }
    status
}

pub(crate) async fn connect(masters: &Masters) -> Result<Client, ClientError> {
    Client::connect(masters, |news| console::say(news)).await
}

async fn dispatch(
    ClientArgs { command, master, settings }: ClientArgs,
    for_spark: Vec<OsString>,
) -> anyhow::Result<u8> {
    let needs_master = match &command {
        Command::Run(args) => !args.launch.local,
        Command::Submit(args) => !args.launch.local,
        command => {
            matches!(command, Command::Query(_) | Command::Rerun(_) | Command::SparkSubmit | Command::Login { .. })
        }
    };
    if master.is_some() && !needs_master {
        return Err(Usage("--master was given, but this command uses no other master; leave it out".into()).into());
    }
    let sources = |roles: &[Role]| settings.sources(roles).flag(Role::Client, "--master", master.as_deref());
    match command {
        Command::Run(args) => return run::run(*args, sources).await,
        Command::Submit(args) => return submit::submit(args, sources).await,
        Command::Rerun(RerunArgs { id: app_id, retries, time_limit, stop_after, follow }) => {
            let time_limit_ms = time_limit.map(|limit| limit.as_millis() as u64);
            let request = RerunRequest { app_id, retries, time_limit_ms, stop_after, ..Default::default() };
            let masters = args::load(&sources(&[Role::Client]))?.masters()?;
            return send::send(&masters, Work::Rerun(request), &follow, submit::status).await;
        }
        Command::SparkSubmit if !settings.conf.is_empty() || settings.properties_file.is_some() => {
            return Err(
                Usage("--conf and --properties-file are Spark's here; put them after spark-submit".into()).into()
            );
        }
        Command::SparkSubmit => return spark::submit(for_spark, sources(&[Role::Client])).await,
        Command::Login { address } => {
            tokens::login(args::load(&sources(&[Role::Client]).master_argument(address.as_deref()))?.masters()?).await?
        }
        Command::Spark(command) => spark::manage(command).await?,
        Command::Local(args) => return local_cluster::local(args, &settings).await,
        Command::Query(query) => {
            let masters = args::load(&sources(&[Role::Client]))?.masters()?;
            return ask(&connect(&masters).await?, query).await;
        }
        Command::Discover { name, json: _ } => check::discover(&name, &settings)?,
        Command::Plan { file, format } => plan::plan(&file, &settings, format.json)?,
        Command::Profile(args) => profile::profile(&args, sources)?,
        Command::Yarn { resource_types, format } => {
            yarn::yarn(&args::load(&sources(&[Role::Yarn]))?, resource_types.as_deref(), format.json)?
        }
        Command::Completions { shell, program } => manuals::print_completions(shell, &program)?,
        Command::ManPages { folder } => manuals::write_man_pages(&folder)?,
        Command::Settings => console::print(allot_config::reference_page().trim_end())?,
    }
    Ok(0)
}

pub(crate) fn present<T: ?Sized>(
    format: &Format,
    value: &T,
    json: fn(&T) -> Value,
    text: fn(&T) -> String,
) -> anyhow::Result<u8> {
    if format.json { console::print_json(&json(value)) } else { console::print(text(value)) }?;
    Ok(0)
}

pub(crate) async fn ask(client: &Client, query: Query) -> anyhow::Result<u8> {
    let why = |app: &Application| console::plain_lines(following::reason(app));
    match query {
        Query::Status(format) => present(&format, &client.status().await?, json::status, tables::status),
        Query::Token(command) => tokens::manage(client, command).await,
        Query::Workers(format) => present(&format, &*client.workers().await?, json::workers, tables::workers),
        Query::Devices(format) => present(&format, &*client.devices().await?, json::devices, tables::devices),
        Query::Apps(format) => present(&format, &*client.applications().await?, json::apps, tables::apps),
        Query::Usage(args) => usage::usage(client, args).await,
        Query::Ui(format) => {
            let link = client.web_link().await?;
            if link.contains('?') && !format.json {
                console::say("whoever opens this within ten minutes sees what you can, for a week");
            }
            present(&format, &*link, |link| serde_json::json!({"url": link}), console::plain)
        }
        Query::Show(OneApp { id, format }) => present(&format, &client.application(&id).await?, json::app, tables::app),
        Query::Why(OneApp { id, format }) => present(&format, &client.application(&id).await?, json::why, why),
        Query::Logs(args) => match logs::logs(client, &args).await {
            Err(error) if !error.is::<Closed>() => Err(error),
            _ => Ok(0),
        },
        Query::Wait(OneApp { id, format }) => {
            let following = Following::new(client, client.application(&id).await?);
            let app = following.with_progress(following.to_the_end()).await?;
            if format.json {
                console::print_json(&json::app(&app))?;
            }
            Ok(following::exit_status(&app, false))
        }
        Query::Drain { worker: OneWorker { worker, format }, no_wait } => {
            present(&format, &workers::drain(client, &worker, no_wait).await?, json::worker, tables::worker)
        }
        Query::Cordon { target, reason } => workers::cordon(client, target, Some(reason.unwrap_or_default())).await,
        Query::Uncordon(target) => workers::cordon(client, target, None).await,
        Query::Forget { worker: OneWorker { worker, format }, force } => {
            present(&format, &client.forget(&worker, force).await?, json::worker, |it| {
                console::plain_lines(format!("{} is forgotten", it.id))
            })
        }
        Query::Kill { app: OneApp { id, format }, no_wait } => {
            let app = client.kill(&id).await?;
            let app = if no_wait { app } else { wait_until_gone(client, app).await? };
            present(&format, &app, json::app, |app| {
                console::plain_lines(format!("{}: {}", app.id, following::reason(app)))
            })
        }
    }
}

async fn wait_until_gone(client: &Client, app: Application) -> anyhow::Result<Application> {
    let hint = format!("{} is {}", app.id, following::reason(&app));
    let following = Following::new(client, app);
    let mut ending = std::pin::pin!(following.to_the_end());
    if let Ok(ended) = tokio::time::timeout(std::time::Duration::from_secs(1), &mut ending).await {
        return ended;
    }
    console::say(hint);
    ending.await
}
