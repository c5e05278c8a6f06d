//! Spark on Allot.
//!
//! In the driver, a thin plug-in (the Scala source in `jvm/`) talks over pipes to a child process, the *bridge*, which
//! drives the application over gRPC. On a worker, [`prepare`] turns a Spark command into the one that is really run.

mod arguments;
mod bridge;
mod cluster_driver;
mod error;
mod installation;
mod launch;
mod plugin;
mod properties;
mod submit;

pub use arguments::Arguments;
pub use bridge::bridge;
pub use cluster_driver::ClusterDriver;
pub use error::SparkError;
pub use installation::Spark;
pub use launch::{Place, Prepared, clean_up, has_leftovers, prepare};
pub use plugin::{build_plugin, install_plugin, uninstall_plugin};
pub use submit::{Submit, master_url};
