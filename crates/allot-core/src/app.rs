//! Applications, as the master records them.

mod application;
mod device_time;
mod table;

pub use self::application::{AppState, Application};
pub(crate) use self::table::Applications;
