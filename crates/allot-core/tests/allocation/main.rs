//! The allocation logic, through its public interface.

mod attempts;
mod bad_machines;
mod device_time;
mod driven;
mod executor;
mod explanations;
mod fair_share;
mod hardware;
mod idleness;
mod indexes;
mod job_stories;
mod jobs;
mod ledger;
mod packing;
mod preemption;
mod promises;
mod sim;
mod stories;
mod teams;
mod turns;
mod world;
