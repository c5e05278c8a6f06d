//! The daemons' log, on stderr. Each event is one line, whatever it quotes.

use std::fmt;
use std::io;
use std::sync::{Mutex, Once, PoisonError};
use std::time::SystemTime;

use allot_config::LogFormat;
use allot_core::plain;
use serde::Serialize;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::output::console;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Only what is wrong, in the voice of the client.
    Warnings,
    Text,
    Json,
}

#[derive(Clone, Copy)]
struct Form {
    style: Style,
    is_for_journal: bool,
}

static FORM: Mutex<Form> = Mutex::new(Form { style: Style::Text, is_for_journal: false });

/// The JSON format of tracing-subscriber has other names for these fields, and cannot be given ours.
#[derive(Serialize)]
struct JsonLine {
    time: String,
    level: String,
    message: String,
}

/// The variable is inherited, so it must name this very stream.
fn goes_to_the_journal() -> bool {
    let own = rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

struct OneLine;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for OneLine {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let Form { style, is_for_journal } = *FORM.lock().unwrap_or_else(PoisonError::into_inner);
        let level = *event.metadata().level();
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        if is_for_journal {
            // The journal takes this priority off the line, and adds the time itself.
            line.write_str(match level {
                Level::ERROR => "<3>",
                Level::WARN => "<4>",
                _ => "<6>",
            })?;
        }
        match style {
            Style::Warnings => {
                write!(line, "allot: warning: {}{}", plain(&message), if console::is_raw() { "\r" } else { "" })
            }
            Style::Json => {
                let json = JsonLine { time: time.to_string(), level: level.as_str().to_lowercase(), message };
                line.write_str(&serde_json::to_string(&json).map_err(|_| fmt::Error)?)
            }
            Style::Text if is_for_journal => line.write_str(&plain(&message)),
            Style::Text => write!(line, "{time} {level:>5} {}", plain(&message)),
        }?;
        writeln!(line)
    }
}

fn start(style: Style, least: Level) {
    static STARTED: Once = Once::new();
    let is_for_journal = style != Style::Warnings && goes_to_the_journal();
    *FORM.lock().unwrap_or_else(PoisonError::into_inner) = Form { style, is_for_journal };
    console::set_logs_messages(style == Style::Json || is_for_journal);
    STARTED.call_once(|| {
        let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(least).log_internal_errors(false);
        log.event_format(OneLine).init();
    });
}

/// For a daemon. It may be called again with another format.
pub(crate) fn log_everything(format: LogFormat) {
    start(if format == LogFormat::Json { Style::Json } else { Style::Text }, Level::INFO);
}

/// For a private cluster, whose daemons speak only when something is wrong.
pub(crate) fn log_warnings() {
    start(Style::Warnings, Level::WARN);
}
