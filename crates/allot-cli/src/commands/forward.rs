//! `allot forward`: listens on this machine, and carries each connection to a port of running work.

use std::net::Ipv4Addr;
use std::time::Duration;

use allot_client::{BadInput, Client, ClientError, reason};
use allot_core::quoted;
use allot_proto::v1::{Application, ForwardStart};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::output::console;

const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);
const LAST_ANSWERS: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub(super) struct ForwardArgs {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// The name of its port, after the number to listen on here [default: its first port, on any free number]
    #[arg(value_name = "[LOCAL:]NAME")]
    port: Option<String>,
    /// The port of this task of an array or a job, or of this rank of a gang [default: the first that runs]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    task: Option<u32>,
    /// In this stage of a job
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
}

impl ForwardArgs {
    /// The number to listen on, which is 0 for any, and the name of the port.
    fn ports(&self, app: &Application) -> Result<(u16, String), BadInput> {
        let Some(first) = app.port_names.first() else {
            return Err(BadInput(format!("{} has no port; submit it with --port NAME", app.id)));
        };
        let given = self.port.as_deref().unwrap_or(first);
        let (local, name) = given.split_once(':').unwrap_or(("0", given));
        match local.parse() {
            Ok(local) if app.port_names.iter().any(|known| known == name) => Ok((local, name.into())),
            _ => {
                let (id, given, names) = (&app.id, quoted(given), app.port_names.join(", "));
                Err(BadInput(format!(
                    "{given} is no port of {id}, which has {names}; write {first}, or 8888:{first} to listen on 8888"
                )))
            }
        }
    }

    fn check_part(&self, app: &Application) -> Result<(), BadInput> {
        let has_stage = |name: &String| app.job.iter().flat_map(|job| &job.stages).any(|stage| stage.name == *name);
        let size = app.gang_size.max(1);
        if let Some(name) = self.stage.as_ref().filter(|name| !has_stage(name)) {
            Err(BadInput(format!("{} has no stage {}; `allot show {0}` lists them", app.id, quoted(name))))
        } else if app.job.is_none() && app.driven.is_none() && self.task >= Some(size) {
            Err(BadInput(format!("the tasks of {} go from 0 to {}; choose one of those", app.id, size - 1)))
        } else {
            Ok(())
        }
    }
}

async fn until_ended(client: &Client, id: &str) -> Result<Application, ClientError> {
    let mut watch = client.watch(id);
    loop {
        let app = watch.next().await?;
        if app.exit.is_some() {
            return Ok(app);
        }
    }
}

/// Returns when the application has ended.
pub(super) async fn forward(client: &Client, args: ForwardArgs) -> anyhow::Result<()> {
    let app = client.application(&args.id).await?;
    let (local, port) = args.ports(&app)?;
    args.check_part(&app)?;
    if app.exit.is_some() {
        return Err(BadInput(format!("{} has ended: {}", app.id, reason(&app).summary)).into());
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(|error| {
        BadInput(format!("cannot listen on 127.0.0.1:{local}: {error}; choose another number, or leave it out"))
    })?;
    console::say(format_args!(
        "listening on {} for port {port} of {}; Ctrl-C stops this, and leaves that running",
        listener.local_addr()?,
        app.id
    ));
    console::print(listener.local_addr()?)?;
    let start = ForwardStart { app_id: app.id.clone(), port, task: args.task, stage: args.stage.unwrap_or_default() };
    let (mut connections, mut ended) = (JoinSet::new(), std::pin::pin!(until_ended(client, &app.id)));
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let (client, start) = (client.clone(), start.clone());
                    connections.spawn(async move { client.forward(&start, socket).await });
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
            },
            Some(result) = connections.join_next() => match result? {
                Ok(()) => {}
                Err(error @ (ClientError::Denied(_) | ClientError::BadRequest(_))) => return Err(error.into()),
                Err(error) => console::warn(format_args!("a connection was dropped: {error}")),
            },
            app = &mut ended => {
                let app = app?;
                console::say(format_args!("{} has ended: {}", app.id, reason(&app).summary));
                // Its last answers may still be on their way.
                let _ = tokio::time::timeout(LAST_ANSWERS, connections.join_all()).await;
                return Ok(());
            }
        }
    }
}
