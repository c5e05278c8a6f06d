//! Spark-style properties, read into typed settings.
//!
//! [`Settings::load`] layers flags, variables and files. Each program then takes its own typed view, and so checks
//! only the keys that it reads. One table of keys gives the parsing, the defaults, "did you mean" and
//! [`reference_page`].

mod application;
mod client;
mod credentials;
mod daemon;
mod error;
mod etcd;
mod keys;
mod lock_file;
mod master;
mod node_manager;
mod properties;
mod reference;
mod review;
mod settings;
mod sources;
mod spark;
mod text;
mod token;
mod values;
mod worker;
mod yarn;

pub use application::{CommandSettings, JobSettings};
pub use client::{MasterAddress, Masters};
pub use credentials::{
    ADMIN_TOKEN_FILE, Credentials, WORKER_TOKEN_FILE, login_file, login_masters_file, own_masters_dir, write_private,
};
pub use daemon::{LogFormat, service_dir, state_dir};
pub use error::{ConfigError, Problem};
pub use etcd::{EtcdSettings, Secret};
pub use keys::Role;
pub use lock_file::LockFile;
pub use master::{
    AccessSettings, HistorySettings, MasterSettings, Recovery, RestSettings, SnapshotSettings, TimeLimits, WebSettings,
};
pub use node_manager::NodeManager;
pub use reference::reference_page;
pub use settings::{Located, Settings};
pub use sources::{SITE_FILE, Sources};
pub use spark::{DriverSettings, SparkSettings};
pub use text::{TextError, decode_text, lines, read_text};
pub use token::{Token, TokenError};
pub use values::{parse_duration, parse_memory};
pub use worker::{Cleanup, Demand, DiscoverySettings, Enforce, HealthSettings, ResourceSettings, WorkerSettings};
