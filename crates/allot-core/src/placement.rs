//! Choosing workers and devices. Everything here only reads; the cluster then holds what was chosen.

mod avoid;
mod best_fit;
mod gang;
mod mix;
mod placer;
mod spark;
mod stranding;
mod target;

pub(crate) use self::avoid::devices_in;
pub use self::avoid::{Avoid, Devices};
pub(crate) use self::gang::{DeviceKinds, Members};
pub(crate) use self::mix::Mix;
pub(crate) use self::placer::{PlacementCaches, Placer};
pub(crate) use self::spark::Allowance;
pub use self::target::DrivenDemand;
pub(crate) use self::target::left_under;
