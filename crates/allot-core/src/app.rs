//! Applications, as the master records them.

mod application;
mod consumption;
mod dependency;
mod dropped;
mod table;

pub use self::application::{AppState, Application};
pub use self::consumption::Consumption;
pub use self::dependency::{Dependency, StartConditions};
pub use self::dropped::DroppedAttempts;
pub(crate) use self::table::Applications;
