//! Shows the events of a followed application: its output on our stdout and stderr, and notices as our messages.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use allot_client::{Chunk, Event, FollowError, Following};
use allot_proto::v1::Application;

use super::raw_terminal::Backlog;
use crate::output::console;

/// Nobody reads our stdout or stderr any more.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub(crate) struct Closed;

/// The next event. A failed call stays a `ClientError`, which decides our exit status.
async fn next(following: &mut Following) -> anyhow::Result<Option<Event>> {
    following.next().await.map_err(|error| match error {
        FollowError::Client(error) => error.into(),
        missing @ FollowError::MissingOutput(_) => missing.into(),
    })
}

/// Shows every event, and returns the application as it then stands.
pub(crate) async fn show(mut following: Following) -> anyhow::Result<Application> {
    let (mut backlog, mut ready_at) = (Backlog::default(), Instant::now());
    while let Some(event) = next(&mut following).await? {
        match event {
            Event::Output(mut chunk) => {
                if io::stdout().is_terminal() {
                    backlog.cut(&mut chunk.stdout, ready_at.elapsed());
                }
                write(chunk).await?;
                ready_at = Instant::now();
            }
            Event::Heading(text) | Event::Notice(text) => console::say(text),
            Event::Warning(text) => console::warn(text),
        }
    }
    Ok(following.application())
}

/// Like [`show`], but the output is added to `collected`.
pub(crate) async fn collect(mut following: Following, collected: &mut Chunk) -> anyhow::Result<()> {
    while let Some(event) = next(&mut following).await? {
        match event {
            Event::Output(chunk) => {
                collected.stdout.extend(chunk.stdout);
                collected.stderr.extend(chunk.stderr);
            }
            Event::Heading(_) => {}
            Event::Notice(text) => console::say(text),
            Event::Warning(text) => console::warn(text),
        }
    }
    Ok(())
}

/// Writes a chunk on another thread, since a pager may block it for as long as it likes.
pub(super) async fn write(chunk: Chunk) -> anyhow::Result<()> {
    let write = move || {
        let stdout = || io::stdout().write_all(&chunk.stdout).and_then(|()| io::stdout().flush());
        if !chunk.stdout.is_empty() {
            console::remove_bar_if_piped();
            if io::stdout().is_terminal() { console::above(stdout) } else { stdout() }?;
        }
        if chunk.stderr.is_empty() { Ok(()) } else { console::above(|| io::stderr().write_all(&chunk.stderr)) }
    };
    tokio::task::spawn_blocking(write).await?.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::anyhow!("cannot write the output: {error}"),
    })
}
