//! Applications, as the master records them.

mod application;
mod consumption;
mod dependency;
mod table;

pub use self::application::{AppState, Application};
pub use self::consumption::Consumption;
pub use self::dependency::{Dependency, StartConditions};
pub(crate) use self::table::Applications;
