//! Reading the flags that Python has made of its keywords.

use std::ffi::OsString;

use clap::{Args, Command};

use crate::error::{Error, Result};

pub(crate) type Flags = Vec<OsString>;

pub(crate) fn parse<Options: Args>(flags: Flags) -> Result<Options> {
    let command = Options::augment_args(Command::new("allot").no_binary_name(true).disable_help_flag(true));
    let parsed = command.try_get_matches_from(flags).and_then(|matches| Options::from_arg_matches(&matches));
    parsed.map_err(|error| {
        // The paragraphs after the first are about the command line.
        let text = error.to_string();
        let problem = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Error::bad_request(problem.lines().map(str::trim).collect::<Vec<_>>().join(" "))
    })
}
