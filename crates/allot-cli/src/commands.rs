//! `allot`: picks the subcommand, and carries out those that are a call or two to the master.

use std::process::ExitCode;

use allot_client::{Client, ClientError};
use allot_config::{MasterAddress, Role};
use allot_proto::v1::{Application, ReadLogsRequest};
use clap::{CommandFactory, Parser};
use serde_json::{Value, json};
use tokio::runtime::Builder;

use crate::args::{self, ClientArgs, Command, Format, OneApp, Query};
use crate::failure::{self, OWN_FAILURE, Usage, conclude};
use crate::following::{self, Closed, Following};
use crate::{check, json, local, plan, run, signals, tables, terminal};

/// Runs `allot`.
pub fn client_main() -> ExitCode {
    if let Some(status) = allot_worker::become_executor_if_asked() {
        return status;
    }
    let args = match ClientArgs::try_parse() {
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
    if !passes_status_on {
        return conclude(Builder::new_current_thread(), failure::status, dispatch(args));
    }
    let status = conclude(Builder::new_current_thread(), |_| OWN_FAILURE, dispatch(args));
    signals::die_if_ctrl_c_was_pressed();
    status
}

pub(crate) async fn connect(masters: &[MasterAddress]) -> Result<Client, ClientError> {
    Client::connect(masters, |news| terminal::say(news)).await
}

async fn dispatch(ClientArgs { command, master, settings }: ClientArgs) -> anyhow::Result<u8> {
    let needs_master = match &command {
        Command::Run(args) => !args.local,
        command => matches!(command, Command::Query(_)),
    };
    if master.is_some() && !needs_master {
        return Err(Usage("--master was given, but this command uses no other master; leave it out".into()).into());
    }
    let sources = |roles: &[Role]| settings.sources(roles).flag(Role::Client, "--master", master.as_deref());
    match command {
        Command::Run(args) => return run::run(args, sources).await,
        Command::Local(args) => return local::local(args, &settings).await,
        Command::Query(query) => {
            let masters = args::load(&sources(&[Role::Client]))?.masters()?;
            return ask(&connect(&masters).await?, query).await;
        }
        Command::Discover { name, json: _ } => check::discover(&name, &settings)?,
        Command::Plan { file, format } => plan::plan(&file, &settings, format.json)?,
        Command::Settings => terminal::print(allot_config::reference_page().trim_end())?,
    }
    Ok(0)
}

fn present<T: ?Sized>(format: &Format, value: &T, json: fn(&T) -> Value, text: fn(&T) -> String) -> anyhow::Result<u8> {
    if format.json { terminal::print_json(&json(value)) } else { terminal::print(text(value)) }?;
    Ok(0)
}

async fn ask(client: &Client, query: Query) -> anyhow::Result<u8> {
    let why = |app: &Application| terminal::plain_lines(following::reason(app));
    match query {
        Query::Status(format) => present(&format, &client.status().await?, json::status, tables::status),
        Query::Workers(format) => present(&format, &*client.workers().await?, json::workers, tables::workers),
        Query::Devices(format) => present(&format, &*client.devices().await?, json::devices, tables::devices),
        Query::Apps(format) => present(&format, &*client.applications().await?, json::apps, tables::apps),
        Query::Show(OneApp { id, format }) => present(&format, &client.application(&id).await?, json::app, tables::app),
        Query::Why(OneApp { id, format }) => present(&format, &client.application(&id).await?, json::why, why),
        Query::Logs { app, follow } => match logs(client, &app, follow).await {
            Err(error) if !error.is::<Closed>() => Err(error),
            _ => Ok(0),
        },
        Query::Wait(OneApp { id, format }) => {
            let app = Following::new(client, client.application(&id).await?).to_the_end().await?;
            if format.json {
                terminal::print_json(&json::app(&app))?;
            }
            Ok(following::exit_status(&app))
        }
        Query::Kill { app: OneApp { id, format }, no_wait } => {
            let app = client.kill(&id).await?;
            let app = if no_wait { app } else { wait_until_gone(client, app).await? };
            present(&format, &app, json::app, |app| {
                terminal::plain_lines(format!("{}: {}", app.id, following::reason(app)))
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
    terminal::say(hint);
    ending.await
}

async fn logs(client: &Client, OneApp { id, format }: &OneApp, follow: bool) -> anyhow::Result<()> {
    let app = client.application(id).await?;
    if follow {
        return Following::new(client, app).with_output().await.map(drop);
    }
    let (mut stdout, mut stderr, mut is_incomplete) = (Vec::new(), Vec::new(), false);
    if following::never_started(&app, app.executors.len().saturating_sub(1)) {
        terminal::say(format_args!("{} has no output: {}", app.id, following::reason(&app)));
    } else {
        let mut reader = client.logs(ReadLogsRequest { app_id: app.id.clone(), ..Default::default() });
        let advise = |error| match error {
            ClientError::Interrupted(cause) => {
                anyhow::anyhow!("{cause}; `allot logs -f` waits until the output can be read")
            }
            error => error.into(),
        };
        while let Some(mut chunk) = reader.next(std::time::Duration::ZERO).await.map_err(advise)? {
            is_incomplete |= chunk.incomplete;
            if format.json {
                stdout.append(&mut chunk.stdout);
                stderr.append(&mut chunk.stderr);
            } else {
                following::show(chunk).await?;
            }
        }
    }
    if format.json {
        let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
        terminal::print_json(&json!({"stdout": stdout, "stderr": stderr}))?;
    }
    if is_incomplete { Err(following::incomplete(&app)) } else { Ok(()) }
}
