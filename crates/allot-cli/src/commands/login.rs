//! `allot login`.

use std::io::{self, BufRead, IsTerminal, Read};

use allot_client::BadInput;
use allot_config::{Role, Settings, Sources, Token, login_file, login_masters_file, write_private};
use allot_proto::v1;
use anyhow::Context;
use clap::Args;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use super::global_options::{GlobalOptions, connect};
use crate::attach::stdin;
use crate::output::console;
use crate::settings;
use crate::signals::Stops;

const LONGEST_LINE_BYTES: u64 = 4096;

#[derive(Debug, Args)]
pub(super) struct LoginArgs {
    /// host:port, or a comma list [default: as for other commands]
    #[arg(value_name = "MASTER")]
    address: Option<String>,
}

/// What is typed is not shown.
async fn read_token() -> anyhow::Result<Token> {
    let (modes, stops) = (tcgetattr(io::stdin()).ok().filter(|_| io::stdin().is_terminal()), Stops::listen(true)?);
    if let Some(mut quiet) = modes.clone() {
        quiet.local_modes.remove(LocalModes::ECHO);
        tcsetattr(io::stdin(), OptionalActions::Now, &quiet)?;
        console::say("paste the token, and press Enter");
    }
    let read = || io::stdin().lock().take(LONGEST_LINE_BYTES).split(b'\n').next().transpose();
    let line = tokio::select! {
        line = tokio::task::spawn_blocking(read) => Some(line),
        () = stops.first() => None,
    };
    modes.map_or(Ok(()), |modes| tcsetattr(io::stdin(), OptionalActions::Now, &modes))?;
    let line = line.context("no token was saved")???;
    let line =
        line.ok_or_else(|| BadInput("no token was given; pass it on stdin, as in `allot login MASTER < FILE`".into()))?;
    Ok(String::from_utf8_lossy(&line).parse().map_err(|error: allot_config::TokenError| BadInput(error.to_string()))?)
}

pub(super) async fn login(args: LoginArgs, global: &GlobalOptions) -> anyhow::Result<()> {
    let sources = global.sources(&[Role::Client]).master_argument(args.address.as_deref());
    let mut masters = settings::load(&sources)?.masters()?;
    let credentials = masters.credentials.take();
    let credentials = credentials.ok_or_else(|| BadInput("spark.allot.auth is off, so no token is needed".into()))?;
    let given = credentials.named().filter(|_| io::stdin().is_terminal() || !stdin::is_present());
    let token = match given.transpose().map_err(BadInput)? {
        Some(token) => token,
        None => read_token().await?,
    };
    masters.credentials = Some(credentials.with(token.clone()));
    let caller = connect(&masters).await?.caller().await?;
    if caller.role() == v1::Role::Worker {
        return Err(
            BadInput("that is a worker's token; name its file in the worker's spark.allot.token.file".into()).into()
        );
    }
    for path in masters.addresses.iter().map(login_file) {
        write_private(&path, &(token.reveal() + "\n"))
            .map_err(|error| anyhow::anyhow!("cannot write {}: {error}; use ALLOT_TOKEN instead", path.display()))?;
    }
    let all: Vec<_> = masters.addresses.iter().map(ToString::to_string).collect();
    let (user, role, all) = (&caller.user, caller.role().word(), all.join(","));
    let path = login_masters_file();
    write_private(&path, format!("{all}\n"))
        .map_err(|error| anyhow::anyhow!("cannot write {}: {error}; set ALLOT_MASTER={all} instead", path.display()))?;
    let usual =
        Settings::load(&Sources::new(&[Role::Client]).environment(None)).and_then(|settings| settings.masters());
    let how = match usual.is_ok_and(|usual| usual.addresses == masters.addresses) {
        true => format!("commands now go to {all}"),
        false => format!("your settings name another master, so name this one with --master or ALLOT_MASTER={all}"),
    };
    console::say(format_args!("logged in as {user} ({role}); {how}"));
    Ok(())
}
