//! `allot token`.

use std::time::Duration;

use allot_client::Client;
use allot_proto::v1::{self, Role};
use clap::{Subcommand, ValueEnum};

use crate::output::times::local;
use crate::output::{Format, console, json, tables};

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(super) enum TokenRole {
    /// Sees the cluster and all applications, but no command lines or output
    Viewer,
    /// Submits work, and sees, reads and kills only their own
    User,
    /// Does everything, except to be a worker
    Admin,
    /// Joins as a worker, and nothing else
    Worker,
}

#[derive(Debug, Subcommand)]
pub(super) enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    Create {
        /// Its name, which is also its user's unless --user is given
        name: String,
        /// What it permits
        #[arg(long, value_enum, default_value = "user")]
        role: TokenRole,
        /// Whose work is submitted with it [default: its name]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// The Unix account under which a root worker runs that work [default: the user's name]
        #[arg(long, value_name = "NAME")]
        account: Option<String>,
        /// A team for its user to join
        #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        team: Option<String>,
        /// End it after this long, such as 12h or 90d [default: never]
        #[arg(long, value_name = "TIME", value_parser = allot_config::parse_duration, allow_hyphen_values = true)]
        expires: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },
    /// List the tokens, without their secrets
    List(Format),
    /// End a token and its open streams; its work goes on. `admin` and `worker` are replaced by new ones
    Revoke {
        /// Its name
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

fn table(tokens: &[v1::Token]) -> String {
    let has_teams = tokens.iter().any(|token| !token.team.is_empty());
    let row = |token: &v1::Token| {
        let end = token.expires_unix_ms.map_or("never".into(), local)
            + if json::has_expired(token) { " (expired)" } else { "" };
        let mut row = vec![
            token.name.clone(),
            token.role().word(),
            token.user.clone(),
            token.account.clone(),
            local(token.created_unix_ms),
            end,
        ];
        row.extend(has_teams.then(|| token.team.clone()));
        row
    };
    let header = ["NAME", "ROLE", "USER", "ACCOUNT", "CREATED", "EXPIRES", "TEAM"];
    tables::table(&header[..header.len() - usize::from(!has_teams)], tokens.iter().map(row))
}

pub(super) async fn manage(client: &Client, command: TokenCommand) -> anyhow::Result<()> {
    match command {
        TokenCommand::Create { name, role, user, account, team, expires, format } => {
            let role = match role {
                TokenRole::Viewer => Role::Viewer,
                TokenRole::User => Role::User,
                TokenRole::Admin => Role::Admin,
                TokenRole::Worker => Role::Worker,
            };
            let lifetime_ms = expires.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX));
            let (user, account) = (user.unwrap_or_default(), account.unwrap_or_default());
            let request = v1::CreateTokenRequest {
                name,
                role: role.into(),
                user,
                account,
                lifetime_ms,
                team: team.unwrap_or_default(),
            };
            let created = client.create_token(request).await?;
            format.print(|| json::Token::from(&created), || console::plain(&created.secret))?;
        }
        TokenCommand::List(format) => {
            let tokens = client.tokens().await?;
            format.print(|| json::list::<_, json::Token>(&tokens), || table(&tokens))?;
        }
        TokenCommand::Revoke { name, format } => {
            let revoked = client.revoke_token(&name).await?;
            let token = revoked.token.unwrap_or_default();
            let name = console::plain(&token.name);
            let text = if revoked.is_renewed {
                format!("{name} is revoked, and the leading master has written a new {name}.token")
            } else {
                format!("{name} is revoked; work that was submitted with it goes on")
            };
            format.print(|| json::Token::from(&token), || text)?;
        }
    }
    Ok(())
}
