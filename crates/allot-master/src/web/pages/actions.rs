//! The buttons that change work and workers, and the dialogs that some of them open.
//!
//! The buttons are in the part of a page that is kept up to date. The dialogs must be outside it.

use allot_core::plain;
use allot_proto::v1;
use allot_proto::words::task_name;
use maud::{Markup, html};

use super::widgets::{app_path, name_of, rough_time, worker_path};

/// A button that acts at once, for what is easily undone.
fn direct(path: &str, label: &str, fields: Markup) -> Markup {
    html! { form.action data-key=(path) method="post" action=(path) { (fields) button { (label) } } }
}

fn opener(dialog: &str, label: &str, is_destructive: bool) -> Markup {
    html! { button.destructive[is_destructive] type="button" data-key=(dialog) data-dialog=(dialog) aria-haspopup="dialog" { (label) "…" } }
}

struct Dialog<'a> {
    id: &'a str,
    path: String,
    question: String,
    verb: &'a str,
    /// Then Cancel has the focus, so that a stray Enter destroys nothing.
    is_destructive: bool,
}

/// Makes the dialogs of the page at this path. Each posts to the action that has its id.
fn dialogs_of<'a>(page: String) -> impl Fn(&'a str, &'a str, bool, String) -> Dialog<'a> {
    move |id, verb, is_destructive, question| Dialog {
        id,
        path: format!("{page}/{id}"),
        question,
        verb,
        is_destructive,
    }
}

impl Dialog<'_> {
    fn render(&self, body: Markup) -> Markup {
        let heading = format!("{}-heading", self.id);
        html! {
            dialog id=(self.id) aria-labelledby=(heading) {
                form.action method="post" action=(self.path) autocomplete="off" {
                    h2 id=(heading) { (plain(&self.question)) }
                    (body)
                    p.warning role="alert" hidden {}
                    p.buttons {
                        button type="button" data-closes autofocus[self.is_destructive] { "Cancel" }
                        button.primary.destructive[self.is_destructive] { (self.verb) }
                    }
                }
            }
        }
    }
}

fn field(name: &str, label: &str, hint: &str) -> Markup {
    html! { label { (label) input name=(name) maxlength="500"; @if !hint.is_empty() { small { (hint) } } } }
}

fn reason() -> Markup {
    field("reason", "Reason (optional)", "")
}

pub(super) fn application_buttons(app: &v1::Application) -> Markup {
    let path = |action| format!("{}/{action}", app_path(&app.id));
    html! {
        @if app.exit.is_none() {
            div #actions .buttons {
                @if app.held { (direct(&path("release"), "Release", html! {})) } @else { (direct(&path("hold"), "Hold", html! {})) }
                (opener("update", "Change limits", false))
                @if app.state() == v1::ApplicationState::Running { (opener("requeue", "Requeue", true)) }
                (opener("kill", "Kill", true))
            }
        }
    }
}

pub(super) fn application_dialogs(app: &v1::Application) -> Markup {
    let name = allot_proto::words::shortened(name_of(&app.id, &app.name), 60);
    let dialog = dialogs_of(app_path(&app.id));
    let whose = html! { p.empty { (app.id) @if !app.user.is_empty() { " of " (plain(&app.user)) } } };
    let limit = if app.time_limit_ms == 0 {
        String::new()
    } else {
        format!(" It was {} when this page was opened.", rough_time(app.time_limit_ms))
    };
    html! {
        (dialog("kill", "Kill", true, format!("Kill {name}?")).render(html! {
            (whose) p { "Its processes are stopped, and it does not start again." } (reason())
        }))
        (dialog("requeue", "Requeue", true, format!("Requeue {name}?")).render(html! {
            (whose) p { "What runs is stopped and waits for room again. Work that it has not saved is lost." } (reason())
        }))
        (dialog("update", "Change", false, format!("Change the limits of {name}")).render(html! {
            p { "A field that is left blank stays as it is." }
            @if app.driven.is_none() {
                (field("time_limit", "Time limit", &format!("8h from its start, +2h for that much more, or none.{limit}")))
            }
            (field("priority", "Priority", "Higher goes first."))
            @if app.job.is_some() { (field("max_running", "Tasks at a time", "A number, or none.")) }
        }))
    }
}

pub(super) fn kill_task_button() -> Markup {
    html! { div #actions .buttons { (opener("kill-task", "Kill this task", true)) } }
}

pub(super) fn kill_task_dialog(app_id: &str, stage: &str, task: u32) -> Markup {
    let (path, question) = (format!("{}/kill", app_path(app_id)), format!("Kill {}?", task_name(stage, task)));
    Dialog { id: "kill-task", path, question, verb: "Kill", is_destructive: true }.render(html! {
        p { "It is not retried. The other tasks go on." }
        input type="hidden" name="tasks" value=(task);
        input type="hidden" name="stage" value=(stage);
        (reason())
    })
}

pub(super) fn worker_buttons(worker: &v1::Worker, is_draining: bool) -> Markup {
    html! {
        div #actions .buttons {
            @if is_draining || worker.cordon.is_some() {
                (direct(&format!("{}/uncordon", worker_path(&worker.id)), "Uncordon", html! {}))
            }
            (opener("cordon", "Cordon", false))
            @if !is_draining { (opener("drain", "Drain", true)) }
        }
    }
}

/// `device` is such as `gpu:0`.
pub(super) fn uncordon_device_button(worker_id: &str, device: &str) -> Markup {
    let field = html! { input type="hidden" name="device" value=(device); };
    direct(&format!("{}/uncordon", worker_path(worker_id)), "Uncordon", field)
}

pub(super) fn worker_dialogs(worker: &v1::Worker, devices: impl Iterator<Item = String>) -> Markup {
    let dialog = dialogs_of(worker_path(&worker.id));
    html! {
        (dialog("cordon", "Cordon", false, format!("Cordon {}", worker.host)).render(html! {
            p { "It gets no new work until it is uncordoned. What runs there goes on." }
            label {
                "What"
                select name="device" {
                    option value="" { "The whole worker" }
                    @for device in devices { option value=(device) { (plain(&device.replacen(':', " ", 1))) } }
                }
            }
            (reason())
        }))
        (dialog("drain", "Drain", true, format!("Drain {}?", worker.host)).render(html! {
            p { "It gets no new work until it is uncordoned. Commands and tasks finish, and Spark's executors are asked to leave." }
        }))
    }
}
