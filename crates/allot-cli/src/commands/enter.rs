//! `allot exec` and `allot attach`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use allot_client::{BadInput, Client, Part, not_running};

use allot_proto::v1;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::attach::{self, raw_terminal};

#[derive(Debug, Args)]
pub(super) struct ExecArgs {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// Beside this task of an array or a job, or this rank of a gang [default: the first that runs]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    task: Option<u32>,
    /// In this stage of a job
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Beside this executor of a Spark application, as `allot show` numbers them
    #[arg(long, value_name = "N", conflicts_with_all = ["task", "stage"])]
    executor: Option<u32>,
    /// Give the command a terminal, as for an interactive shell
    #[arg(long)]
    pty: bool,
    /// The program and its arguments; no shell is involved
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub(super) struct AttachArgs {
    /// The id of a command that was started with --pty, the number at its end, or its name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
}

/// Returns the command's status.
pub(super) async fn exec(client: &Client, args: ExecArgs) -> anyhow::Result<u8> {
    let part = Part { stage: args.stage, task: args.task, executor: args.executor };
    let start = v1::ExecStart {
        argv: args.command.into_iter().map(OsString::into_vec).collect(),
        terminal: args.pty.then(raw_terminal::size),
        term: std::env::var("TERM").unwrap_or_default(),
        ..client.place_for_exec(&args.id, &part).await?
    };
    attach::exec::run(client, start).await
}

/// Returns the command's status, or 0 if the user leaves it running.
pub(super) async fn attach(client: &Client, AttachArgs { id }: AttachArgs) -> anyhow::Result<u8> {
    let app = client.application(&id).await?;
    if !app.has_terminal {
        let problem = format!(
            "{0} has no terminal; `allot logs -f {0}` follows it, and `allot exec {0} --pty -- bash` enters it",
            app.id
        );
        return Err(BadInput(problem).into());
    } else if app.exit.is_some() {
        return Err(not_running(&app).into());
    }
    attach::reattach(client, app).await
}
