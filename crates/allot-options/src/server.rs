//! The options for work that serves.

use allot_client::Server;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::times::Span;

#[derive(Debug, Args)]
#[command(next_help_heading = "Servers")]
pub(crate) struct ServerOptions {
    /// Grant a free port, in ALLOT_PORT_<NAME> and in place of {port.NAME}; may repeat
    #[arg(long, value_name = "NAME")]
    port: Vec<String>,
    /// Start it again whenever it ends, until it is killed
    #[arg(long)]
    restart: bool,
    /// It is ready once this path on its first port answers 2xx, and is restarted when it stops doing so
    #[arg(long, value_name = "PATH", value_parser = NonEmptyStringValueParser::new())]
    health: Option<String>,
    /// With --health: for how long it may fail to answer [default: 30s]
    #[arg(long, value_name = "TIME", requires = "health", allow_hyphen_values = true)]
    health_timeout: Option<Span>,
}

impl ServerOptions {
    pub(crate) fn server(&self, warnings: &mut Vec<String>) -> Server {
        Server {
            ports: self.port.clone(),
            restart: self.restart,
            health_path: self.health.clone(),
            health_timeout: self.health_timeout.as_ref().map(|span| span.duration(warnings)),
        }
    }
}
