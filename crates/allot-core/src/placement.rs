//! Choosing workers. These functions only read; the cluster then allocates from each chosen worker's ledger, which
//! checks the fit again.

mod avoid;
mod best_fit;
mod spark;

pub use avoid::Avoid;
pub(crate) use best_fit::{Tightness, best_fit, tightest};
pub use spark::SelectionPolicy;
pub(crate) use spark::{Allowance, Preference, spread};
