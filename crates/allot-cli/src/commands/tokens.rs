//! `allot token` and `allot login`.

use std::io::{self, BufRead, IsTerminal, Read};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_client::Client;
use allot_config::{Masters, Token, login_file, write_private};
use allot_proto::v1::{self, Role};
use allot_proto::words::rfc3339;
use anyhow::Context;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::{Value, json};

use crate::args::{TokenCommand, TokenRole};
use crate::commands::{connect, present};
use crate::exit::Usage;
use crate::output::console;
use crate::output::tables;
use crate::signals::Stops;

const LONGEST_LINE_BYTES: u64 = 4096;

fn has_expired(token: &v1::Token) -> bool {
    token.expires_unix_ms.is_some_and(|end| UNIX_EPOCH + Duration::from_millis(end) <= SystemTime::now())
}

fn describe(token: &v1::Token) -> Value {
    let unless_empty = |text: &str| json!(Some(text).filter(|it| !it.is_empty()));
    json!({
        "name": token.name,
        "role": token.role().word(),
        "user": token.user,
        "account": unless_empty(&token.account),
        "created_unix_ms": token.created_unix_ms,
        "created_by": unless_empty(&token.created_by),
        "expires_unix_ms": token.expires_unix_ms,
        "expired": has_expired(token),
    })
}

fn table(tokens: &[v1::Token]) -> String {
    let row = |token: &v1::Token| {
        let end =
            token.expires_unix_ms.map_or("never".into(), rfc3339) + if has_expired(token) { " (expired)" } else { "" };
        vec![
            token.name.clone(),
            token.role().word(),
            token.user.clone(),
            token.account.clone(),
            rfc3339(token.created_unix_ms),
            end,
        ]
    };
    tables::table(&["NAME", "ROLE", "USER", "ACCOUNT", "CREATED", "EXPIRES"], tokens.iter().map(row))
}

pub(crate) async fn manage(client: &Client, command: TokenCommand) -> anyhow::Result<u8> {
    match command {
        TokenCommand::Create { name, role, user, account, expires, format } => {
            let role = match role {
                TokenRole::Viewer => Role::Viewer,
                TokenRole::User => Role::User,
                TokenRole::Admin => Role::Admin,
                TokenRole::Worker => Role::Worker,
            };
            let lifetime_ms = expires.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX));
            let (user, account) = (user.unwrap_or_default(), account.unwrap_or_default());
            let request = v1::CreateTokenRequest { name, role: role.into(), user, account, lifetime_ms };
            let with_secret = |made: &v1::CreateTokenResponse| {
                let mut value = describe(&made.token.clone().unwrap_or_default());
                value["token"] = json!(made.secret);
                value
            };
            present(&format, &client.create_token(request).await?, with_secret, |made| console::plain(&made.secret))
        }
        TokenCommand::List(format) => {
            present(&format, &*client.tokens().await?, |all| all.iter().map(describe).collect(), table)
        }
        TokenCommand::Revoke { name, format } => {
            let say = |revoked: &v1::RevokeTokenResponse| {
                let name = console::plain(&revoked.token.clone().unwrap_or_default().name);
                match revoked.is_renewed {
                    true => format!("{name} is revoked, and the leading master has written a new {name}.token"),
                    false => format!("{name} is revoked; work that was submitted with it goes on"),
                }
            };
            present(
                &format,
                &client.revoke_token(&name).await?,
                |it| describe(&it.token.clone().unwrap_or_default()),
                say,
            )
        }
    }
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
        line.ok_or_else(|| Usage("no token was given; pass it on stdin, as in `allot login MASTER < FILE`".into()))?;
    Ok(String::from_utf8_lossy(&line).parse().map_err(|error: allot_config::TokenError| Usage(error.to_string()))?)
}

pub(crate) async fn login(mut masters: Masters) -> anyhow::Result<()> {
    let credentials = masters.credentials.take();
    let credentials = credentials.ok_or_else(|| Usage("spark.allot.auth is off, so no token is needed".into()))?;
    let given = credentials.named().filter(|_| io::stdin().is_terminal() || !crate::attach::stdin::is_present());
    let token = match given.transpose().map_err(Usage)? {
        Some(token) => token,
        None => read_token().await?,
    };
    masters.credentials = Some(credentials.with(token.clone()));
    let caller = connect(&masters).await?.caller().await?;
    if caller.role() == Role::Worker {
        return Err(
            Usage("that is a worker's token; name its file in the worker's spark.allot.token.file".into()).into()
        );
    }
    for path in masters.addresses.iter().map(login_file) {
        write_private(&path, &(token.reveal() + "\n"))
            .map_err(|error| anyhow::anyhow!("cannot write {}: {error}; use ALLOT_TOKEN instead", path.display()))?;
    }
    let all: Vec<_> = masters.addresses.iter().map(ToString::to_string).collect();
    let (user, role, all) = (&caller.user, caller.role().word(), all.join(","));
    console::say(format_args!("logged in as {user} ({role}); name this cluster with --master or ALLOT_MASTER={all}"));
    Ok(())
}
