//! Spark on Allot.
//!
//! In the driver, a thin plug-in (the Scala source in `jvm/`) talks over pipes to a child process, the *bridge*, which
//! drives the application over gRPC. On a worker, [`prepare`] turns a Spark command into the one that is really run.

mod arguments;
mod bridge;
mod cluster_driver;
pub mod driver_id;
mod error;
mod hooks;
mod installation;
mod launch;
mod plugin;
pub mod probe;
mod properties;
pub mod reply;
mod submit;
mod uploads;

pub use arguments::Arguments;
pub use bridge::bridge;
pub use cluster_driver::ClusterDriver;
pub use error::SparkError;
pub use hooks::set_hooks;
pub use installation::Spark;
pub use launch::{Place, Prepared, clean_up, has_leftovers, prepare};
pub use plugin::{PLUGIN_CLASS, build_plugin, install_plugin, installed_plugin, uninstall_plugin};
pub use submit::{Submit, master_url, resume_spark_class};
pub use uploads::mark_uploads;
