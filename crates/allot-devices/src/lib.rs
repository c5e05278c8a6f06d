//! Finds a machine's resources: from a resources file, else a discovery script, else a NodeManager's
//! configuration, else the driver.

mod discovery;
mod error;
mod listing;
mod node_manager;
mod nvidia;
mod resources_file;
mod script;
mod script_output;

pub use discovery::{Discovered, Found, discover};
pub use error::{DiscoveryError, Failure};
pub use listing::listing_json;
