//! Choosing workers. These functions only read; the cluster then allocates from each chosen worker's ledger, which
//! checks the fit again.

mod avoid;
mod best_fit;
mod spark;

pub use self::avoid::Avoid;
pub(crate) use self::best_fit::{Tightness, best_fit, tightest};
pub use self::spark::SelectionPolicy;
pub(crate) use self::spark::{Allowance, Preference, spread};
