//! An application's attempts, each with its cause, and its executors over time.

use std::collections::BTreeMap;
use std::ops::Range;

use allot_core::{Application, Exit, Served, Timestamp};
use allot_proto::v1;
use allot_proto::words::{self, clock, joined, word};
use maud::{Markup, html};

use crate::web::pages::logs::{self, cause, has_failed, member_to_show};
use crate::web::pages::widgets::{badge, bar, holdings, table, text, time, worker_link};

const EXECUTORS_SHOWN: usize = 200;
const ATTEMPTS_SHOWN: usize = 50;

/// What the view of an application does not say of its latest executors, by their indexes.
pub(super) struct Executors(BTreeMap<u32, (Range<Timestamp>, Option<Box<Served>>)>);

/// The class of its bar. Work that was told to stop has neither succeeded nor failed, whatever its exit status was.
fn outcome(app: &v1::Application, executor: &v1::Executor) -> &'static str {
    let is_used_up = executor.cause() == v1::Cause::Released && app.gang_size == 0;
    match executor.cause() {
        _ if executor.exit.is_none() && executor.ended_unix_ms.is_none() => "running",
        _ if has_failed(executor) => "failed",
        v1::Cause::Exited => "finished",
        _ if is_used_up => "finished",
        _ => "stopped",
    }
}

/// Such as `gpu 0,1`.
fn devices(served: &Served) -> String {
    let mut by_resource = BTreeMap::<_, Vec<_>>::new();
    for (name, address) in &served.devices {
        by_resource.entry(name).or_default().push(address.as_str());
    }
    let resource = |(name, mut addresses): (_, Vec<&str>)| {
        alphanumeric_sort::sort_str_slice(&mut addresses);
        format!("{name} {}", addresses.join(","))
    };
    joined(by_resource.into_iter().map(resource))
}

fn attempts(app: &v1::Application, may_read_output: bool) -> Markup {
    let row = |attempt: &v1::Attempt| {
        let (member, end) = (member_to_show(app, attempt), attempt.ended_unix_ms.unwrap_or(crate::clock::wall().0));
        let rank =
            member.filter(|member| has_failed(member)).and_then(|member| member.index.checked_rem(app.gang_size));
        let class = member
            .map_or("stopped", |member| if attempt.ended_unix_ms.is_none() { "running" } else { outcome(app, member) });
        let cells = [
            html! { (attempt.number) },
            badge(class),
            html! {
                @if let Some(rank) = rank { "rank " (rank) ": " }
                (text(cause(attempt.cause(), attempt.exit.clone())))
                @if attempt.needed_kill { "; it ignored the stop signal, and was sent KILL" }
            },
            member.map(|member| worker_link(&member.worker_id)).unwrap_or_default(),
            time(attempt.started_unix_ms),
            text(clock(end.saturating_sub(attempt.started_unix_ms) / 1000)),
            html! { @if let Some(member) = member.filter(|_| may_read_output) { a href=(logs::executor_path(&app.id, member.index)) { "Output" } } },
        ];
        (attempt.first_executor, cells)
    };
    html! {
        section #attempts {
            h2 { "Attempts " @if app.attempts.len() > ATTEMPTS_SHOWN { small { "the latest " (ATTEMPTS_SHOWN) } } }
            (table(["Attempt", "State", "Cause", "Worker", "Started", "Time", ""], app.attempts.iter().rev().take(ATTEMPTS_SHOWN).map(row)))
        }
    }
}

impl Executors {
    pub(super) fn read(app: &Application) -> Self {
        let (latest, now) =
            (app.indexed_executors().skip(app.executors.len().saturating_sub(EXECUTORS_SHOWN)), crate::clock::wall());
        Self(latest.map(|(index, it)| (index, (app.holding_period(it, now), it.served.clone()))).collect())
    }

    fn timeline(&self, app: &v1::Application, may_read_output: bool) -> Markup {
        let start = Timestamp(app.submitted_unix_ms);
        let end = self.0.values().map(|(period, _)| period.end).max().unwrap_or(start);
        let span = end.since(start).as_secs_f64().max(0.001);
        let stage_name = |stage: &u32| {
            Some(app.job.as_ref()?.stages.get(*stage as usize)?.name.clone()).filter(|name| !name.is_empty())
        };
        let row = |executor: &v1::Executor| {
            let (period, served) = self.0.get(&executor.index)?;
            let (before, lasted) = (period.start.since(start), period.end.since(period.start));
            let length = (lasted.as_secs_f64() / span).max(0.005);
            let parts = [("gap", (before.as_secs_f64() / span).min(1. - length)), (outcome(app, executor), length)];
            let stages: Vec<_> = served.iter().flat_map(|it| &it.stages).filter_map(stage_name).collect();
            let used = served.as_deref().filter(|served| !served.devices.is_empty());
            let is_plain_end = app.job.is_some() && executor.exit.clone().map(Exit::from) == Some(Exit::Code(0));
            let cells = [
                html! { (executor.index) @if !stages.is_empty() { small.detail { (text(words::shortened(&stages.join(", "), 100))) } } },
                worker_link(&executor.worker_id),
                match used {
                    Some(served) if executor.exit.is_some() => html! { "its tasks used " (text(devices(served))) },
                    _ => holdings(executor.grant.as_ref()),
                },
                text(
                    word(executor.state().as_str_name())
                        + &if is_plain_end { String::new() } else { words::fate(app, executor) },
                ),
                html! { div.span { (bar(parts)) (clock(lasted.as_secs())) ", from +" (clock(before.as_secs())) } },
                html! { @if may_read_output { a href=(logs::executor_path(&app.id, executor.index)) { "Output" } } },
            ];
            Some((executor.index, cells))
        };
        html! {
            section #executors {
                h2 { "Executors" }
                @if let Some(left_out @ 1..) = self.0.keys().next() { p.empty { "The first " (left_out) " are left out." } }
                (table(["Number", "Worker", "Holds", "State", "Since submission", ""], app.executors.iter().filter_map(row)))
            }
        }
    }

    pub(super) fn render(&self, app: &v1::Application, may_read_output: bool) -> Markup {
        html! {
            @if app.attempts.iter().any(|attempt| attempt.cause() != v1::Cause::Unspecified) { (attempts(app, may_read_output)) }
            @if !app.executors.is_empty() { (self.timeline(app, may_read_output)) }
        }
    }
}
