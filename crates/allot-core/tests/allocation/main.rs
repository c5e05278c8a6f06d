//! The allocation logic, through its public interface.

mod explanations;
mod ledger;
mod promises;
mod sim;
mod stories;
