//! `allot cp`: fetches what work has written in its copy of a snapshot.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use allot_client::{BadInput, Client, Download};
use clap::{Args, value_parser};

use crate::output::console;
use crate::signals::Stops;

#[derive(Debug, Args)]
pub(super) struct CpArgs {
    /// The application's id, its number or its name, and a file or a directory from the top of its snapshot
    #[arg(value_name = "ID:PATH")]
    source: OsString,
    /// A directory to copy it into, or else the name that it gets here
    #[arg(value_name = "DEST")]
    destination: PathBuf,
    /// From the workers of this attempt of a command or a gang [default: the latest]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    attempt: Option<u32>,
}

pub(super) async fn cp(client: &Client, CpArgs { source, destination, attempt }: CpArgs) -> anyhow::Result<u8> {
    let mut parts = source.as_bytes().splitn(2, |byte| *byte == b':').map(OsStr::from_bytes);
    let (Some(id), Some(path)) = (parts.next().filter(|id| !id.is_empty()), parts.next()) else {
        let problem = "files are only copied from work to this machine; write ID:PATH first, as in `allot cp 7:out .`";
        return Err(BadInput(problem.into()).into());
    };
    if destination.as_os_str() == "-" {
        return Err(BadInput("files are not copied to stdout; name a file or a directory".into()).into());
    }
    let download = Download { app_id: id.to_string_lossy().into(), path: path.into(), destination, attempt };
    let mut stops = Stops::listen(true)?;
    tokio::select! {
        warnings = client.download(&download) => console::warn_all(&warnings?),
        // Dropping the download deletes its unfinished file.
        signal = stops.next() => return Ok(128 + signal),
    }
    Ok(0)
}
