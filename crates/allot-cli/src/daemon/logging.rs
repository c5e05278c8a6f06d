//! The daemons' log, on stderr. Each event is one line, whatever it quotes.

use std::fmt::{self, Display};
use std::io;
use std::sync::{Mutex, Once, PoisonError};
use std::time::SystemTime;

use allot_config::LogFormat;
use allot_core::plain;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::attach::raw_terminal;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Only what is wrong, in the voice of the client.
    Warnings,
    Text,
    Json,
}

/// The style, and whether the journal reads the lines.
static FORM: Mutex<Option<(Style, bool)>> = Mutex::new(None);

fn form() -> Option<(Style, bool)> {
    *FORM.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The variable is inherited, so it must name this very stream.
fn goes_to_the_journal() -> bool {
    let own = rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

struct Lines;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Lines {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let (level, mut message) = (*event.metadata().level(), String::new());
        context.format_fields(Writer::new(&mut message), event)?;
        let (time, (style, is_for_journal)) =
            (humantime::format_rfc3339_micros(SystemTime::now()), form().ok_or(fmt::Error)?);
        if is_for_journal {
            // It takes the priority off, and adds the time itself.
            write!(
                line,
                "<{}>",
                [(Level::ERROR, 3), (Level::WARN, 4)].iter().find(|it| it.0 == level).map_or(6, |it| it.1)
            )?;
        }
        match style {
            Style::Warnings => {
                write!(line, "allot: warning: {}{}", plain(&message), if raw_terminal::is_raw() { "\r" } else { "" })
            }
            Style::Json => {
                let level = level.as_str().to_lowercase();
                write!(line, "{}", serde_json::json!({"time": time.to_string(), "level": level, "message": message}))
            }
            Style::Text if is_for_journal => line.write_str(&plain(&message)),
            Style::Text => write!(line, "{time} {level:>5} {}", plain(&message)),
        }?;
        writeln!(line)
    }
}

fn start(style: Style, least: Level) {
    static STARTED: Once = Once::new();
    *FORM.lock().unwrap_or_else(PoisonError::into_inner) =
        Some((style, style != Style::Warnings && goes_to_the_journal()));
    STARTED.call_once(|| {
        let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(least).log_internal_errors(false);
        log.event_format(Lines).init();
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

/// Logs what would be said to a person, if it is a program that reads stderr. Returns whether it is.
pub(crate) fn take_over(text: &impl Display) -> bool {
    let is_for_programs = form().is_some_and(|(style, is_for_journal)| style == Style::Json || is_for_journal);
    if is_for_programs {
        let text = text.to_string();
        match text.split_once(": ") {
            Some(("error", text)) => tracing::error!("{text}"),
            Some(("warning", text)) => tracing::warn!("{text}"),
            _ => tracing::info!("{text}"),
        }
    }
    is_for_programs
}
