//! Applications, as the master records them.

mod application;
mod consumption;
mod table;

pub use self::application::{AppState, Application};
pub use self::consumption::Consumption;
pub(crate) use self::table::Applications;
