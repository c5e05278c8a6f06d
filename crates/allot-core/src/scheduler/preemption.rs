//! Preemption: making room for work that is within its team's quota or has a higher priority.
//!
//! Such work gets a *claim* to the very grants that it is going to have. They are set aside in the ledgers and charged to
//! its accounts before any victim is stopped, so nothing else can take them, and nothing is stopped in vain.
//!
//! A claim is *pending* while a victim is too young or an array is given time to make way. Each review plans pending claims
//! anew. Once its victims are told to stop, a claim is stored in the same commit and is never planned again.

mod choosing;
mod claims;
mod effort;
mod outlook;
mod preemptor;
mod rights;
mod victims;

pub use self::claims::Claim;
pub(crate) use self::claims::Claims;
pub(crate) use self::preemptor::{Decision, Preemptor};
pub use self::rights::Grounds;
pub(crate) use self::victims::Victim;
