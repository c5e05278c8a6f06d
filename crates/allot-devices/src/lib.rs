//! Finds a machine's resources: from a resources file, else a discovery script, else the driver.

mod discovery;
mod error;
mod listing;
mod nvidia;
mod resources_file;
mod script;
mod script_output;

pub use discovery::{Discovered, Found, discover};
pub use error::{DiscoveryError, Failure};
pub use listing::listing_json;
