//! One application: its stages, its executors over time, and its failures.

use std::ops::Range;
use std::sync::Arc;

use allot_core::{Exit, Timestamp, plain};
use allot_proto::v1;
use allot_proto::words::{self, clock, number, rfc3339, word};
use axum::Extension;
use axum::extract::{Path, State as Shared};
use maud::{Markup, html};

use super::applications::reason;
use super::{Page, app_path, badge, bar, facts, frame, holdings, logs, table, text, worker_link};
use crate::auth::caller::Caller;
use crate::state::entry::Entry;
use crate::web::WebServer;
use crate::{clock as time, views};

const EXECUTORS_SHOWN: usize = 200;
const TASKS_SHOWN: usize = 32;

struct Shown {
    app: v1::Application,
    /// Of the executors that it still has.
    holding_periods: Vec<Range<Timestamp>>,
    left_out: usize,
    device_hours: String,
    may_read_output: bool,
    /// Its page on Spark's history server.
    history_url: Option<String>,
}

/// Anything else could be a script.
fn web_address(url: &str) -> Option<&str> {
    Some(url).filter(|url| url.starts_with("http://") || url.starts_with("https://"))
}

fn progress(tasks: Option<v1::TaskCounts>) -> Markup {
    let v1::TaskCounts { total, finished, failed, running, retried, killed } = tasks.unwrap_or_default();
    let part = |count: u64| count as f64 / total.max(1) as f64;
    html! {
        (bar([("finished", part(finished)), ("failed", part(failed)), ("running", part(running))]))
        (finished) " of " (total) " finished"
        @for (count, word) in [(running, "running"), (failed, "failed"), (killed, "killed"), (retried, "retried")] {
            @if count > 0 { ", " (count) " " (word) }
        }
    }
}

impl Shown {
    fn facts(&self) -> Markup {
        let (app, time) = (&self.app, |unix_ms: Option<u64>| unix_ms.map(rfc3339).unwrap_or_default());
        facts([
            ("Id", app.id.clone()),
            ("User", app.user.clone()),
            ("Team", app.team.clone()),
            ("Request", words::request(app)),
            ("Preemptible", if app.preemptible { "yes".into() } else { String::new() }),
            ("Priority", if app.priority == 0 { String::new() } else { app.priority.to_string() }),
            ("Submitted", rfc3339(app.submitted_unix_ms)),
            ("Started", time(app.started_unix_ms)),
            ("Ended", time(app.ended_unix_ms)),
            ("Time", words::elapsed(app)),
            ("Device-hours", self.device_hours.clone()),
            ("Used", words::used(app).join("; ")),
            ("Directory", app.directory.clone()),
            ("Snapshot", app.snapshot.as_ref().map(words::snapshot).unwrap_or_default()),
            ("Image", app.image.clone()),
            ("Ports", words::ports(&app.ports)),
        ])
    }

    fn output(&self, executor: u32, task: Option<(usize, u32)>) -> Markup {
        html! { @if self.may_read_output { a href=(logs::path(&self.app.id, executor, task)) { "Output" } } }
    }

    fn timeline(&self) -> Markup {
        let start = Timestamp(self.app.submitted_unix_ms);
        let end = self.holding_periods.iter().map(|it| it.end).max().unwrap_or(start);
        let span = end.since(start).as_secs_f64().max(0.001);
        let row = |(executor, holding_period): (&v1::Executor, &Range<Timestamp>)| {
            let exit = executor.exit.clone().map(Exit::from);
            let class = match exit {
                None => "running",
                Some(Exit::Code(0)) => "finished",
                Some(_) if executor.dismissal() == v1::Dismissal::Unwanted => "finished",
                Some(_) => "failed",
            };
            let (before, lasted) = (holding_period.start.since(start), holding_period.end.since(holding_period.start));
            let length = (lasted.as_secs_f64() / span).max(0.005);
            let parts = [("gap", (before.as_secs_f64() / span).min(1. - length)), (class, length)];
            [
                html! { (executor.index) },
                worker_link(&executor.worker_id),
                holdings(executor.grant.as_ref()),
                text(word(executor.state().as_str_name()) + &words::fate(&self.app, executor)),
                html! { div.span { (bar(parts)) (clock(lasted.as_secs())) ", from +" (clock(before.as_secs())) } },
                self.output(executor.index, None),
            ]
        };
        html! {
            section #executors {
                h2 { "Executors" }
                @if self.left_out > 0 { p.empty { "The first " (self.left_out) " are left out." } }
                (table(["Number", "Worker", "Holds", "State", "Since submission", ""], self.app.executors.iter().zip(&self.holding_periods).map(row)))
            }
        }
    }

    fn job(&self, job: &v1::JobStatus) -> Markup {
        let position = |name: &str| job.stages.iter().position(|stage| stage.name == name).unwrap_or(0);
        let stage = |it: &v1::StageStatus| {
            [text(&it.name), badge(&word(it.state().as_str_name())), text(words::needs(it)), progress(it.tasks)]
        };
        let task = |it: &v1::RunningTask| {
            let output = self.output(it.executor_index, Some((position(&it.stage), it.task)));
            [
                text(words::task_name(&it.stage, it.task)),
                worker_link(&it.worker_id),
                holdings(it.grant.as_ref()),
                output,
            ]
        };
        html! {
            @if job.stages.iter().any(|stage| !stage.name.is_empty()) {
                section #stages {
                    h2 { "Stages" }
                    (table(["Stage", "State", "A task needs", "Tasks"], job.stages.iter().map(stage)))
                }
            }
            @if !job.failures.is_empty() { (self.failures(job)) }
            @if !job.running.is_empty() {
                section #tasks {
                    h2 { "Running tasks " small { (self.app.tasks.unwrap_or_default().running) } }
                    (table(["Task", "Worker", "Holds", ""], job.running.iter().take(TASKS_SHOWN).map(task)))
                }
            }
        }
    }

    fn failures(&self, job: &v1::JobStatus) -> Markup {
        html! {
            section #failures {
                h2 { "Failures " small { (self.app.tasks.unwrap_or_default().failed) } }
                @for failure in &job.failures {
                    @let last = failure.last.clone().unwrap_or_default();
                    p {
                        b { (plain(&words::task_name(&failure.stage, last.task))) }
                        @if let Some(entry) = &failure.entry { " (" code { (plain(entry)) } ")" }
                        ": " (plain(&Exit::from(last.exit.unwrap_or_default()).to_string()))
                        " on " (worker_link(&failure.worker_id)) ", with " (holdings(last.grant.as_ref()))
                        @if failure.attempts > 1 { ", in attempt " (failure.attempts) }
                    }
                    @if !last.stderr.is_empty() { pre { (logs::readable(last.stderr.as_bytes())) } }
                }
                @if self.may_read_output {
                    p.empty {
                        code { "allot logs " (self.app.id) @if job.stages.len() > 1 { " --stage NAME" } " --task N" }
                        " has all of a task's output."
                    }
                }
            }
        }
    }

    fn changes(&self) -> Markup {
        let row = |entry: &v1::ChangeEntry| [text(rfc3339(entry.unix_ms)), text(words::change(entry))];
        html! { section #changes { h2 { "Changes" } (table(["When", "What"], self.app.changes.iter().map(row))) } }
    }

    fn render(&self) -> Markup {
        let (app, driven) = (&self.app, self.app.driven.as_ref());
        html! {
            div #live {
                h1 { (plain(&app.name)) " " (badge(&app.state().word())) }
                p #reason { (reason(app, true)) }
                @if app.job.is_some() || app.gang_size > 0 { p #progress { (progress(app.tasks)) } }
                @if let Some(url) = driven.and_then(|it| web_address(&it.ui_url)).filter(|_| app.exit.is_none()) {
                    p { a #spark-ui href=(url) rel="noopener noreferrer" { "Spark's UI" } }
                }
                @if let Some(url) = self.history_url.as_deref().and_then(web_address) {
                    p { a #spark-history href=(url) rel="noopener noreferrer" { "Spark's history" } }
                }
                @if let Some(driver) = driven.map(|it| &it.driver_app_id).filter(|id| !id.is_empty()) {
                    p { "Its driver is " a href=(app_path(driver)) { (plain(driver)) } }
                }
                (self.facts())
                @if !app.argv.is_empty() { pre #command { (plain(&words::shortened(&words::command_line(&app.argv), 10_000))) } }
                @if let Some(job) = &app.job { (self.job(job)) }
                @if !app.executors.is_empty() { (self.timeline()) }
                @if !app.changes.is_empty() { (self.changes()) }
            }
        }
    }
}

pub(crate) async fn application(
    (Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>),
    Path(id): Path<String>,
) -> Page {
    let who = caller.clone();
    let history_server = server.settings.borrow().as_ref().and_then(|settings| settings.history_server.clone());
    let read = move |entry: Entry<'_>| {
        let (record, now) = (entry.app(), time::wall());
        who.check_visible(record)?;
        let mut app = who.screen(views::entry(entry));
        app.executors.drain(..app.executors.len().saturating_sub(EXECUTORS_SHOWN));
        let left_out = record.executors.len() - app.executors.len();
        let held = record.total_consumption(now).device_ms.into_iter();
        let held: Vec<_> = held.map(|(name, ms)| format!("{} {name}", number(ms as f64 / 3.6e6))).collect();
        let holding_periods = record.executors[left_out..].iter().map(|it| record.holding_period(it, now)).collect();
        let is_spark = entry.submission().driven().is_some_and(|work| work.command.spark.is_some());
        let history_server = history_server.filter(|_| is_spark && record.state.has_ended());
        Ok(Shown {
            history_url: history_server.map(|url| format!("{}/history/{}", url.trim_end_matches('/'), record.id)),
            app,
            holding_periods,
            left_out,
            device_hours: held.join(", "),
            may_read_output: who.check_own(entry).is_ok(),
        })
    };
    let shown = server.engine.look_up(&id, read).await?;
    Ok(frame(&shown.app.name, Some(&caller), shown.render()))
}
