//! What workers offer, what work asks for, and the exact arithmetic of granting it on one worker.

mod amount;
pub mod attribute;
mod capacity;
mod constraint;
mod cpus;
mod criteria;
mod device_pool;
mod inventory;
mod ledger;
mod mib;
mod profile;
mod request;
mod supply;
mod task_pool;
mod topology;
mod yarn;

pub use self::amount::{Amount, AmountError, Share};
pub(crate) use self::capacity::Capacity;
pub use self::capacity::Misfit;
pub use self::constraint::{Constraint, ConstraintError};
pub use self::cpus::{Cpus, CpusError};
pub use self::criteria::{Criteria, Link};
pub(crate) use self::device_pool::{DevicePool, DeviceRequest, Packing, Pick};
pub use self::inventory::{Attribute, Attributes, Device, Inventory, InventoryError, Quantity, Resource};
pub use self::ledger::{Ledger, Usage};
pub use self::mib::Mib;
pub use self::profile::{
    ExecutorRequests, ExecutorResource, Limit, ProfileBuilder, ProfileDefaults, ProfileError, ResourceProfile, Slots,
    TaskRequests,
};
pub use self::request::{Grant, Holding, Request};
pub(crate) use self::supply::Supply;
pub use self::task_pool::TaskPool;
pub(crate) use self::topology::{Distance, Harm, Topology};
pub use self::yarn::{YarnAmount, YarnApplication, YarnContainer, YarnError, YarnProcess, YarnRequests};
