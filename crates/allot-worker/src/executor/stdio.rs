//! The standard input and outputs of a command or a task.

pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod pipes;
pub(crate) mod terminal;
