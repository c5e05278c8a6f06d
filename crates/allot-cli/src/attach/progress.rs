//! A job's progress bar, with its rate and the time left. It is drawn only on a terminal.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use allot_proto::v1::{Application, StageState};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::watch;

use crate::output::console;

const REDRAW: Duration = Duration::from_millis(100);
/// The rate is taken over this long, or over the last few results if those took longer.
const WINDOW: Duration = Duration::from_secs(30);
const LEAST_SAMPLES: usize = 32;

/// How many tasks had a result, and when.
#[derive(Default)]
struct RateMeter(VecDeque<(Instant, u64)>);

impl RateMeter {
    /// Tasks a second, once any has ended.
    fn rate(&mut self, now: Instant, done: u64) -> Option<f64> {
        if self.0.back().is_none_or(|(_, before)| *before != done) {
            self.0.push_back((now, done));
        }
        while self.0.len() > LEAST_SAMPLES && now - self.0[0].0 > WINDOW {
            self.0.pop_front();
        }
        let (since, before) = self.0[0];
        (done > before).then(|| (done - before) as f64 / (now - since).as_secs_f64())
    }
}

fn per_time(rate: f64) -> String {
    match rate {
        100.0.. => format!("{rate:.0}/s"),
        1.0.. => format!("{rate:.1}/s"),
        _ if rate * 60.0 >= 1.0 => format!("{:.1}/min", rate * 60.0),
        _ => format!("{:.1}/h", rate * 3600.0),
    }
}

fn draw(bar: &ProgressBar, app: &Application, meter: &mut RateMeter) {
    let tasks = app.tasks.unwrap_or_default();
    let done = tasks.finished + tasks.failed;
    // Time in the queue says nothing about the rate.
    let rate = (!app.executors.is_empty()).then(|| meter.rate(Instant::now(), done)).flatten();
    let stages = app
        .job
        .iter()
        .flat_map(|job| &job.stages)
        .filter(|it| it.state() == StageState::Running && !it.name.is_empty());
    let parts = (rate.map(|rate| {
        let left = tasks.total.saturating_sub(done) as f64 / rate;
        format!("{}, {} left", per_time(rate), allot_proto::words::clock(left.ceil() as u64))
    }))
    .into_iter()
    .chain([format!("{} running", tasks.running)])
    .chain((tasks.failed > 0).then(|| format!("{} failed", tasks.failed)))
    .chain(stages.take(3).map(|stage| console::plain(&stage.name)));
    bar.set_length(tasks.total);
    bar.set_position(done);
    bar.set_message(parts.collect::<Vec<_>>().join(", "));
}

/// Draws the bar until it is dropped. Does nothing for a single command.
async fn show(updates: watch::Receiver<Application>) -> Infallible {
    let bar = ProgressBar::no_length();
    if bar.is_hidden() || updates.borrow().job.is_none() {
        return std::future::pending().await;
    }
    let style = ProgressStyle::with_template("[{bar:20}] {pos}/{len}  {wide_msg}").expect("a valid template");
    bar.set_style(style.progress_chars("=> "));
    let (_on_screen, mut meter) = (console::keep_below(bar.clone()), RateMeter::default());
    loop {
        console::unless_busy(|| draw(&bar, &updates.borrow(), &mut meter));
        tokio::time::sleep(REDRAW).await;
    }
}

/// Shows a job's progress for as long as `work` takes.
pub(crate) async fn during<T>(updates: watch::Receiver<Application>, work: impl Future<Output = T>) -> T {
    tokio::select! {
        result = work => result,
        never = show(updates) => match never {},
    }
}
