//! The small parts that pages are made of: links, badges, bars, tables and times.

use allot_core::{Grant, plain};
use allot_proto::v1;
use allot_proto::words::{self, joined};
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const NAME_CHARS: usize = 60;

pub(super) fn in_url(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(in crate::web) fn worker_path(id: &str) -> String {
    format!("/workers/{}", in_url(id))
}

pub(super) fn app_path(id: &str) -> String {
    format!("/apps/{}", in_url(id))
}

pub(super) fn worker_link(id: &str) -> Markup {
    html! { a href=(worker_path(id)) { (plain(id)) } }
}

/// A state in words, which its class may add a colour to.
pub(super) fn badge(word: &str) -> Markup {
    html! { span class={ "badge " (word) } { (word) } }
}

/// Parts of a whole, each with its class, from the left.
pub(super) fn bar(parts: impl IntoIterator<Item = (impl AsRef<str>, f64)>) -> Markup {
    let placed =
        parts.into_iter().scan(0., |end, (class, part)| Some((class, std::mem::replace(end, *end + part), part)));
    html! {
        svg.bar viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true" {
            @for (class, start, part) in placed {
                rect class=(class.as_ref()) x=(format!("{start:.4}")) width=(format!("{part:.4}")) height="1" {}
            }
        }
    }
}

/// Pairs of a name and a value. Empty values are left out.
pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! {
        dl.facts {
            @for (name, value) in facts.into_iter().filter(|(_, value)| !value.0.is_empty()) {
                div data-key=(name) { dt { (plain(name)) } dd { (value) } }
            }
        }
    }
}

/// Each row is a key that stays its own, and its cells. On a narrow screen each is shown under the name of its column.
pub(super) fn table<const N: usize>(
    columns: [&str; N],
    rows: impl IntoIterator<Item = (impl ToString, [Markup; N])>,
) -> Markup {
    html! {
        table {
            thead { tr { @for column in columns { th scope="col" { (column) } } } }
            tbody {
                @for (key, row) in rows {
                    tr data-key=(key.to_string()) {
                        @for (column, cell) in columns.iter().zip(row) { td data-column=(column) { (cell) } }
                    }
                }
            }
        }
    }
}

/// The script shows it in the reader's own time zone.
pub(super) fn time(unix_ms: u64) -> Markup {
    let utc = words::rfc3339(unix_ms);
    html! { time datetime=(utc) { (utc) } }
}

/// Its name, or its id if the name is blank.
pub(super) fn name_of<'a>(id: &'a str, name: &'a str) -> &'a str {
    if name.trim().is_empty() { id } else { name }
}

pub(super) fn app_link(id: &str, name: &str) -> Markup {
    html! {
        a href=(app_path(id)) { (plain(&words::shortened(name_of(id, name), NAME_CHARS))) }
        @if name_of(id, name) != id { small.detail { (id) } }
    }
}

/// What users and administrators have done to an application or a worker, the latest first.
pub(super) fn changes(entries: &[v1::ChangeEntry]) -> Markup {
    let row =
        |(position, entry): (usize, &v1::ChangeEntry)| (position, [time(entry.unix_ms), text(words::change(entry))]);
    html! {
        @if !entries.is_empty() {
            section #changes { h2 { "Changes" } (table(["When", "What"], entries.iter().enumerate().rev().map(row))) }
        }
    }
}

/// Such as `1 worker` or `2 workers`.
pub(super) fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// In its two largest units, such as `3 h 20 min`.
pub(super) fn rough_time(ms: u64) -> String {
    let seconds = ms / 1000;
    let units = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "min"), (seconds % 60, "s")];
    let largest = units.into_iter().skip_while(|(count, _)| *count == 0).take(2);
    let parts: Vec<_> =
        largest.filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count} {unit}")).collect();
    if parts.is_empty() { "0 s".into() } else { parts.join(" ") }
}

pub(super) fn text(text: impl AsRef<str>) -> Markup {
    html! { (plain(text.as_ref())) }
}

pub(super) fn holdings(grant: Option<&v1::Grant>) -> Markup {
    let grant = grant.cloned().and_then(|it| Grant::try_from(it).ok()).unwrap_or_default();
    // Those of a job's tasks are their executor's.
    let cores = (grant.cores > 0).then(|| counted(grant.cores, "core"));
    text(joined((!grant.resources.is_empty()).then(|| words::holdings(&grant)).into_iter().chain(cores)))
}
