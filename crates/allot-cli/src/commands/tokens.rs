//! `allot token`.

use allot_client::Client;
use allot_options::TokenOptions;
use allot_proto::v1;
use clap::Subcommand;

use crate::output::times::local;
use crate::output::{Format, console, json, tables};

#[derive(Debug, Subcommand)]
pub(super) enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    Create {
        #[command(flatten)]
        options: TokenOptions,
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
        TokenCommand::Create { options, format } => {
            let created = client.create_token(options.request()).await?;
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
