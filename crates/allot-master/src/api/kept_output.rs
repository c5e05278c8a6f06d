//! Answers a call for output from the history, in the form in which a worker would.

use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::{KeptOutput, ReadLogsRequest, ReadLogsResponse, ReadTaskLogsRequest, ReadTaskLogsResponse};
use allot_proto::{keep_last_lines, start_of_last_lines};

use super::kept_inspection::is_cut;

const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct KeptAnswers {
    pub(super) messages: Vec<Message>,
    /// Whether they have all that was asked for.
    pub(super) is_whole: bool,
}

/// None if the history cannot answer this call.
pub(super) fn answer(call: &Call, kept: KeptOutput) -> Option<KeptAnswers> {
    match call {
        Call::ReadLogs(request) => Some(logs(request, &kept)),
        Call::ReadTaskLogs(request) => task_logs(request, kept),
        Call::WriteStdin(_)
        | Call::Exec(_)
        | Call::Connect(_)
        | Call::Forward(_)
        | Call::ReadFiles(_)
        | Call::Inspect(_) => None,
    }
}

fn logs(request: &ReadLogsRequest, kept: &KeptOutput) -> KeptAnswers {
    // How many of the bytes that are wanted are not kept, and where the others begin.
    let part = |wanted: u64, kept_from: u64, kept: &[u8]| {
        let end = kept_from.saturating_add(kept.len() as u64);
        let wanted = request.tail_bytes.map_or(wanted, |tail| end.saturating_sub(tail).max(kept_from));
        let last_lines =
            |mut lines| start_of_last_lines(kept, true, &mut lines).map_or(0, |start| kept_from + start as u64);
        let wanted = request.tail_lines.map_or(wanted, last_lines);
        (kept_from.saturating_sub(wanted), (wanted.clamp(kept_from, end) - kept_from) as usize)
    };
    let (stdout_skipped, stdout_start) = part(request.stdout_offset, kept.stdout_offset, &kept.stdout);
    let (stderr_skipped, stderr_start) = part(request.stderr_offset, kept.stderr_offset, &kept.stderr);
    let is_whole = stdout_skipped == 0 && stderr_skipped == 0 && !kept.incomplete;
    let empty = ReadLogsResponse { from_history: true, ..Default::default() };
    let mut chunks = Vec::new();
    if stdout_skipped > 0 || stderr_skipped > 0 {
        chunks.push(ReadLogsResponse { stdout_skipped, stderr_skipped, ..empty.clone() });
    }
    let (stdout, stderr) =
        (kept.stdout[stdout_start..].chunks(CHUNK_BYTES), kept.stderr[stderr_start..].chunks(CHUNK_BYTES));
    chunks.extend(stdout.map(|bytes| ReadLogsResponse { stdout: bytes.into(), ..empty.clone() }));
    chunks.extend(stderr.map(|bytes| ReadLogsResponse { stderr: bytes.into(), ..empty.clone() }));
    chunks.extend((!is_whole).then_some(ReadLogsResponse { incomplete: true, ..empty.clone() }));
    if request.tail_bytes.is_some() || request.tail_lines.is_some() {
        chunks.extend(chunks.is_empty().then_some(empty));
        chunks[0].stdout_offset = Some(kept.stdout_offset + stdout_start as u64 - stdout_skipped);
        chunks[0].stderr_offset = Some(kept.stderr_offset + stderr_start as u64 - stderr_skipped);
    }
    KeptAnswers { messages: chunks.into_iter().map(Message::Logs).collect(), is_whole }
}

fn task_logs(request: &ReadTaskLogsRequest, kept: KeptOutput) -> Option<KeptAnswers> {
    if request.offset >= kept.log_bytes {
        let end = ReadTaskLogsResponse {
            next_offset: request.offset,
            incomplete: kept.incomplete,
            from_history: true,
            ..Default::default()
        };
        return Some(KeptAnswers { messages: vec![Message::TaskLogs(end)], is_whole: !kept.incomplete });
    } else if request.offset > 0 {
        return None;
    }
    let is_whole = !kept.incomplete && !is_cut(&kept, request.stage, request.task);
    let empty = ReadTaskLogsResponse { from_history: true, ..Default::default() };
    let (mut pages, mut page, mut bytes) = (Vec::new(), empty.clone(), 0);
    let mut selected: Vec<_> = kept.tasks.into_iter().filter(|output| request.selects(output)).collect();
    if let Some(lines) = request.tail_lines {
        keep_last_lines(&mut selected, lines);
    }
    for output in selected {
        bytes += prost::Message::encoded_len(&output);
        page.output.push(output);
        if bytes >= CHUNK_BYTES {
            pages.push(std::mem::replace(&mut page, empty.clone()));
            bytes = 0;
        }
    }
    pages.push(ReadTaskLogsResponse { next_offset: kept.log_bytes, incomplete: !is_whole, ..page });
    Some(KeptAnswers { messages: pages.into_iter().map(Message::TaskLogs).collect(), is_whole })
}
