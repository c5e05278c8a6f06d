//! What a worker tells its master, seen by a master that the test scripts.

mod attempts;
mod endings;
mod scripted_master;
mod stopping;
