//! The command lines of `allot token`.

use std::time::Duration;

use clap::{Subcommand, ValueEnum};

use super::Format;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum TokenRole {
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
pub(crate) enum TokenCommand {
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
