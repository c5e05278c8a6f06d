//! The client library of Allot: it describes work, submits it, and follows it to its end. It prints nothing and
//! knows no terminal. The `allot` program and the Python package are thin layers on it.
//!
//! ```no_run
//! use allot_client::{Client, Command, Environment, Event, OutputFilter, Submission, Work, exit_status};
//! use allot_config::{Role, Settings, Sources};
//! use allot_core::Request;
//!
//! # async fn train() -> Result<u8, Box<dyn std::error::Error>> {
//! let settings = Settings::load(&Sources::new(&[Role::Client]).environment(None))?;
//! let client = Client::connect(&settings.masters()?, |notice| eprintln!("{notice}")).await?;
//!
//! let command = Command { argv: vec!["python".into(), "train.py".into()], ..Command::default() };
//! let request = Request { cores: 4, resources: [("gpu".parse()?, "1".parse()?)].into(), ..Request::default() };
//! let work = Work::Command { command, request, has_stdin: false, terminal: None };
//! let submission = Submission::new(work, Environment::inherited(None)?);
//! let app = client.submit(submission.prepare()?.request).await?;
//!
//! let mut following = client.follow_with_output(app, &OutputFilter::default())?;
//! while let Some(event) = following.next().await? {
//!     if let Event::Output(chunk) = event {
//!         print!("{}", String::from_utf8_lossy(&chunk.stdout));
//!     }
//! }
//! Ok(exit_status(&following.application()))
//! # }
//! ```

mod bad_input;
pub mod crypto;
mod download;
mod drain;
mod follow;
mod forwarder;
pub mod json;
mod new_limits;
mod part;
mod rpc;
mod selection;
mod submission;
mod usage;

pub use bad_input::BadInput;
pub use download::Download;
pub use follow::{
    Chunk, Event, FollowError, Following, OWN_FAILURE, OutputFilter, OutputPosition, exit_status, never_started,
    reason, waiting_notice,
};
pub use forwarder::Forwarder;
pub use new_limits::{parse_max_running, parse_new_time_limit};
pub use part::{Part, not_running};
pub use rpc::{AppWatch, Backoff, Bearer, Channel, Client, ClientError, Connection, Driver, Exec, LogReader};
pub use selection::Listing;
pub use submission::{
    Command, DEFAULTS_VARIABLE, Environment, INHERITED_LIMITS, Job, Output, Prepared, Rows, Server, Stage, Submission,
    Tasks, Work, drop_machine_variables, is_reserved_variable, parse_image, parse_mount, parse_stop_signal,
    parse_time_limit, read_job_file, read_lines, read_rows,
};
pub use usage::UsageReport;
