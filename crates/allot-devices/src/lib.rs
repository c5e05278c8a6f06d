//! Finds a machine's resources: from a resources file, else a discovery script, else a NodeManager's
//! configuration, else the drivers. And watches the devices among them.

mod amd;
mod detected;
mod discovery;
mod error;
mod faults;
mod found;
mod fpga;
mod health_script;
mod listing;
mod node_manager;
mod nvidia;
mod probe;
mod resources_file;
mod script;
mod script_output;
mod sensors;
mod sysfs;

pub use detected::{AMD_GPU, Detected, is_gpu, is_gpu_uuid};
pub use discovery::{Discovered, Listed};
pub use error::{DiscoveryError, Failure};
pub use faults::{Check, FaultSource, Faults, Finding};
pub use found::Found;
pub use health_script::check_health;
pub use listing::{attributes_from_json, listing_json};
pub use nvidia::{DRIVER_CHECK_NAME, card_memory_in_total_mib, cards_without_driver, run_driver_check};
pub use probe::{Load, ProcessUsage};
pub use script::output_of;
pub use sensors::{Reading, Sensors};
