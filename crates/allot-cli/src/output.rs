//! What the programs print: results as tables or JSON on stdout, and messages on stderr.

pub(crate) mod console;

pub(crate) mod summary;
pub(crate) mod tables;
pub(crate) mod times;

use std::io;

pub(crate) use allot_client::json;
use clap::Args;
use serde::Serialize;

#[derive(Debug, Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints a result in the chosen form. Only that form is worked out.
    pub(crate) fn print<J: Serialize>(
        &self,
        json: impl FnOnce() -> J,
        text: impl FnOnce() -> String,
    ) -> io::Result<()> {
        if self.json { console::print_json(&json()) } else { console::print(text()) }
    }
}
