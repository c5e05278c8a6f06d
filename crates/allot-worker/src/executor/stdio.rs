//! The standard input and outputs of a command or a task.

mod activity;
pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod pipes;
pub(crate) mod terminal;

use std::io::{self, PipeReader};

use allot_proto::v1::Terminal;

use self::input::Input;
use self::pipes::Pipes;

/// What a command that may have input or a terminal starts with.
pub(crate) struct Streams {
    pub(crate) input: Input,
    /// The command's end of that.
    pub(crate) stdin: Option<PipeReader>,
    /// Its outputs, if those are a terminal.
    pub(crate) terminal: Option<Pipes>,
}

impl Streams {
    pub(crate) fn open(has_input: bool, size: Option<Terminal>) -> io::Result<Self> {
        let Some((ours, theirs)) = size.map(terminal::open).transpose()? else {
            return Input::open(has_input).map(|(input, stdin)| Self { input, stdin, terminal: None });
        };
        let pipes = Pipes::of_terminal(ours.try_clone()?, theirs.try_clone()?)?;
        Ok(Self { input: Input::of_terminal(has_input, ours)?, stdin: Some(theirs.into()), terminal: Some(pipes) })
    }
}
