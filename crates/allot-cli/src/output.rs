//! What the programs print.

pub(crate) mod console;
pub(crate) mod json;
pub(crate) mod summary;
pub(crate) mod tables;
