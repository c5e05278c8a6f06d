//! The lists of applications, cut to a width.

use allot_client::reason;
use allot_proto::v1;
use allot_proto::words::{elapsed, request, shortened};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{NAME_WIDTH, table};
use crate::output::console::plain;
use crate::output::times::span;

const QUEUE_WIDTH: usize = 100;
const GAP: usize = 2;
const NARROWEST: usize = 7;

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0).max(1);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// A table whose widest columns of those that are `flexible` are cut until it fits.
fn fitted(header: &[&str], flexible: &[&str], rows: Vec<Vec<String>>, width: usize) -> String {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| plain(cell)).collect()).collect();
    let widest = |at: usize| rows.iter().map(|row| row[at].width()).fold(header[at].len(), usize::max);
    let mut widths: Vec<_> = (0..header.len()).map(widest).collect();
    while widths.iter().sum::<usize>() + GAP * (header.len() - 1) > width {
        let candidates = (0..header.len()).filter(|at| flexible.contains(&header[*at]) && widths[*at] > NARROWEST);
        let Some(at) = candidates.max_by_key(|at| widths[*at]) else { break };
        widths[at] -= 1;
    }
    table(header, rows.iter().map(|row| row.iter().zip(&widths).map(|(cell, width)| cut(cell, *width)).collect()))
}

/// The number at the end of an id, which every command takes for it.
fn number(id: &str) -> String {
    let digits = id.rsplit('-').next().unwrap_or(id);
    digits.parse::<u64>().map_or_else(|_| id.into(), |number| number.to_string())
}

/// `width` is that of a terminal, where the ids are numbers too.
pub(crate) fn apps(apps: &[v1::Application], width: Option<usize>) -> String {
    let row = |app: &v1::Application| {
        let id = if width.is_some() { number(&app.id) } else { app.id.clone() };
        let name = shortened(&app.name, NAME_WIDTH);
        vec![
            id,
            name,
            allot_proto::words::state(app),
            elapsed(app),
            app.user.clone(),
            request(app),
            reason(app).summary,
        ]
    };
    let header = ["ID", "NAME", "STATE", "TIME", "USER", "REQUEST", "DETAIL"];
    fitted(&header, &["NAME", "USER", "REQUEST", "DETAIL"], apps.iter().map(row).collect(), width.unwrap_or(usize::MAX))
}

/// The column START is left out unless some start can be estimated.
pub(crate) fn queue(queue: &v1::ListQueueResponse) -> String {
    let (now, none) = (queue.unix_ms, || "-".to_owned());
    let has_starts = queue.entries.iter().any(|entry| entry.estimated_start_unix_ms.is_some());
    let row = |entry: &v1::QueueEntry| {
        let left = entry
            .deadline_unix_ms
            .map(|end| end.saturating_sub(now))
            .or(Some(entry.time_limit_ms).filter(|limit| *limit > 0));
        let start =
            entry.estimated_start_unix_ms.map_or_else(none, |start| format!("~{}", span(start.saturating_sub(now))));
        let mut row = vec![
            number(&entry.id),
            entry.name.clone().unwrap_or_else(none),
            if entry.user.is_empty() { none() } else { entry.user.clone() },
            if entry.preparing { "preparing".into() } else { entry.state().word() },
            entry.request.clone(),
            span(now.saturating_sub(entry.started_unix_ms.unwrap_or(entry.submitted_unix_ms))),
            left.map_or_else(none, span),
        ];
        row.extend(has_starts.then_some(start));
        row.push(entry.reason.clone());
        row
    };
    let mut header = vec!["ID", "NAME", "USER", "STATE", "REQUEST", "TIME", "LEFT", "START", "REASON"];
    header.retain(|title| has_starts || *title != "START");
    fitted(&header, &["NAME", "USER", "REQUEST", "REASON"], queue.entries.iter().map(row).collect(), QUEUE_WIDTH)
}
