//! Draws a command's screen again for a client that returns to it.

use std::time::Duration;

use allot_client::{Chunk, Client, OutputPosition};
use allot_proto::v1::{Application, ExecutorState, ReadLogsRequest};

use super::{events, raw_terminal};

/// So much of the latest output is played through an emulator. A full-screen program is also asked to draw itself.
const PLAYED_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const ALTERNATE_SCREEN: &[u8] = b"\x1b[?1049h";
/// Leaves the alternate screen without moving the cursor, and turns off what a program may have turned on: a hidden
/// cursor, colours, application keys, bracketed paste and mouse reports.
pub(super) const RESET: &[u8] =
    b"\x1b[?1047l\x1b[?25h\x1b[m\x1b>\x1b[?1l\x1b[?2004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l";

/// Returns from where on the output is still to be shown, if the command has written any.
pub(super) async fn redraw(client: &Client, app: &Application) -> anyhow::Result<Option<OutputPosition>> {
    let Some(executor) = app.executors.last().filter(|it| it.state() == ExecutorState::Running) else {
        return Ok(None);
    };
    let size = raw_terminal::size();
    let [rows, columns] = [size.rows, size.columns].map(|count| count.clamp(2, 1000) as u16);
    let mut emulator = vt100::Parser::new(rows, columns, 0);
    let request = ReadLogsRequest {
        app_id: app.id.clone(),
        executor_index: Some(executor.index),
        tail_bytes: Some(PLAYED_BYTES),
        ..Default::default()
    };
    let (mut log, mut position) =
        (client.logs(request), OutputPosition { executor: executor.index, stdout: 0, stderr: 0 });
    let mut played = 0;
    // A command that writes without pause has no end to reach.
    while played <= PLAYED_BYTES
        && let Some(part) = log.next(PATIENCE).await?
    {
        position.stdout =
            part.stdout_offset.unwrap_or(position.stdout) + part.stdout_skipped + part.stdout.len() as u64;
        position.stderr =
            part.stderr_offset.unwrap_or(position.stderr) + part.stderr_skipped + part.stderr.len() as u64;
        played += part.stdout.len() as u64;
        emulator.process(&part.stdout);
    }
    let screen = emulator.screen();
    let stdout = [if screen.alternate_screen() { ALTERNATE_SCREEN } else { &[] }, &screen.state_formatted()].concat();
    events::write(Chunk { stdout, stderr: Vec::new() }).await?;
    Ok(Some(position))
}
