//! The engine's end of the open streams of workers, drivers and watchers, and what each is sent after a commit.

mod desired_state;
pub(crate) mod drivers;
pub(crate) mod watchers;
pub(crate) mod workers;
