//! The allocation logic, through its public interface.

mod attempts;
mod bad_machines;
mod device_time;
mod driven;
mod executor;
mod explanations;
mod hardware;
mod indexes;
mod job_stories;
mod jobs;
mod ledger;
mod promises;
mod sim;
mod stories;
mod turns;
mod world;
