//! The allocation logic, through its public interface.

mod crew;
mod explanations;
mod jobs;
mod ledger;
mod promises;
mod sim;
mod stories;
