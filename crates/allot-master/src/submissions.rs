//! What each application is to run: the part of it that never changes.

pub(crate) mod spec;
pub(crate) mod table;
