//! The options of `allot token create`.

use std::time::Duration;

use allot_proto::v1::{self, Role};
use clap::{Args, ValueEnum};

#[derive(Debug, Clone, Copy, ValueEnum)]
enum TokenRole {
    /// Sees the cluster and all applications, but no command lines or output
    Viewer,
    /// Submits work, and sees, reads and kills only their own
    User,
    /// Does everything, except to be a worker
    Admin,
    /// Joins as a worker, and nothing else
    Worker,
}

#[derive(Debug, Args)]
pub struct TokenOptions {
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
}

impl TokenOptions {
    pub fn request(self) -> v1::CreateTokenRequest {
        let Self { name, role, user, account, team, expires } = self;
        let role = match role {
            TokenRole::Viewer => Role::Viewer,
            TokenRole::User => Role::User,
            TokenRole::Admin => Role::Admin,
            TokenRole::Worker => Role::Worker,
        };
        let lifetime_ms = expires.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX));
        let (user, account) = (user.unwrap_or_default(), account.unwrap_or_default());
        v1::CreateTokenRequest { name, role: role.into(), user, account, lifetime_ms, team: team.unwrap_or_default() }
    }
}
