//! Charts of what an application uses beside what it has reserved, summed over its executors.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use allot_core::plain;
use allot_proto::v1::inspect_request::Question;
use allot_proto::v1::{self, UsageReading, UsageSample};
use allot_proto::words;
use futures_util::{StreamExt, stream};
use maud::{Markup, html};

use crate::engine::Located;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::web::WebServer;
use crate::web::pages::chart::{Chart, Line, Style, TimeAxis};

/// Each is one question to a worker or the history, every time that the page is refreshed.
const EXECUTORS_ASKED: usize = 64;
const ASKED_AT_ONCE: usize = 16;
const SERIES_KEPT: usize = 2 * EXECUTORS_ASKED;
const PATIENCE: Duration = Duration::from_secs(2);
const STEPS: u64 = 120;
const SHORTEST_STEP_MS: u64 = 1000;

struct Kind {
    title: &'static str,
    unit: &'static str,
    /// How many of the readings' units make one of the chart's.
    divisor: f64,
    reading: fn(&UsageSample) -> Option<UsageReading>,
}

const KINDS: [Kind; 4] = [
    Kind { title: "GPU utilisation", unit: "gpu", divisor: 1., reading: |sample| sample.gpus },
    Kind { title: "GPU memory", unit: "GiB", divisor: 1024., reading: |sample| sample.gpu_memory },
    Kind { title: "CPU", unit: "cores", divisor: 1., reading: |sample| sample.cores },
    Kind { title: "Memory", unit: "GiB", divisor: 1024., reading: |sample| sample.memory },
];

pub(super) struct UsageSources {
    executors: Vec<Located>,
    count: usize,
}

/// The series of some executors that are in the history, which reads all of an executor's kept output to get one.
#[derive(Default)]
pub(crate) struct KeptSeries(Mutex<VecDeque<(v1::ExecutorName, Vec<UsageSample>)>>);

async fn series_of(server: &WebServer, executor: &Located) -> Result<Vec<UsageSample>, Rejection> {
    let kept = || server.kept_series.0.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, samples)) = kept().iter().find(|(name, _)| *name == executor.name) {
        return Ok(samples.clone());
    }
    let answer = server.inspect(executor, Question::Usage(true)).await?;
    let samples = answer.usage.unwrap_or_default().samples;
    if answer.from_history {
        let mut kept = kept();
        kept.truncate(SERIES_KEPT - 1);
        kept.push_front((executor.name.clone(), samples.clone()));
    }
    Ok(samples)
}

fn period_of(sample: &UsageSample) -> Range<u64> {
    sample.unix_ms.saturating_sub(sample.duration_ms)..sample.unix_ms
}

/// The sum of the executors' values in each step of the period, where each counts for the part of the step that it covers.
fn sum(
    samples: &[UsageSample],
    period: &Range<u64>,
    steps: u64,
    value: impl Fn(&UsageSample) -> Option<f64>,
) -> Vec<Option<f64>> {
    let (mut sums, step_ms) = (vec![None; steps as usize], (period.end - period.start) as f64 / steps as f64);
    for sample in samples {
        let Some(value) = value(sample) else { continue };
        let in_steps = |unix_ms: u64| unix_ms.saturating_sub(period.start) as f64 / step_ms;
        let (start, end) = (in_steps(period_of(sample).start), in_steps(sample.unix_ms));
        for (step, sum) in sums.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
            *sum.get_or_insert(0.) += value * (end.min(step as f64 + 1.) - start.max(step as f64));
        }
    }
    sums
}

fn chart(kind: &Kind, samples: &[UsageSample], period: &Range<u64>) -> Markup {
    let readings = || samples.iter().filter_map(kind.reading);
    let steps = ((period.end - period.start) / SHORTEST_STEP_MS).clamp(2, STEPS);
    let line = |label, style, value: fn(UsageReading) -> Option<f32>| {
        let value = |sample: &UsageSample| Some(f64::from(value((kind.reading)(sample)?)?) / kind.divisor);
        Line { label, style, values: sum(samples, period, steps, value) }
    };
    let lines = vec![
        line("reserved", Style::Held, |it| Some(it.reserved).filter(|it| *it > 0.)),
        line("used", Style::Used, |it| it.used),
    ];
    let (step_ms, unmeasured) =
        ((period.end - period.start) / steps, readings().filter(|it| it.used.is_none()).count());
    html! {
        @if readings().next().is_some() {
            section.card data-key=(kind.title) {
                h3 { (kind.title) small { (kind.unit) } }
                (Chart { subject: kind.title, unit: kind.unit, step_ms, axis: TimeAxis::SinceStart, lines }.render())
                @if unmeasured == readings().count() { p.empty { "No driver reports its use." } }
                @else if unmeasured * 10 > readings().count() { p.empty { "The use is known for only a part of what is reserved." } }
            }
        }
    }
}

impl UsageSources {
    /// The live executors come first, and then the latest.
    pub(super) fn read(entry: Entry<'_>) -> Self {
        let mut indices: Vec<_> = entry.app().indexed_executors().map(|(index, it)| (it.is_live(), index)).collect();
        indices.sort_unstable_by(|a, b| b.cmp(a));
        let executors = indices.iter().take(EXECUTORS_ASKED).filter_map(|(_, index)| Located::of(entry, *index));
        Self { executors: executors.collect(), count: indices.len() }
    }

    pub(super) async fn render(&self, server: &WebServer, app: &v1::Application) -> Markup {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        let mut asking = Vec::new();
        for executor in &self.executors {
            asking.push(tokio::time::timeout_at(deadline, series_of(server, executor)));
        }
        let answers: Vec<_> = stream::iter(asking).buffered(ASKED_AT_ONCE).collect().await;
        let (mut samples, mut answered, mut complete_until) = (Vec::new(), 0, u64::MAX);
        for (executor, answer) in self.executors.iter().zip(answers) {
            let Ok(Ok(own)) = answer else { continue };
            // Beyond this, the sum would lack an executor that has merely not been sampled again yet.
            if let Some(last) = own.last().filter(|_| !executor.has_ended) {
                complete_until = complete_until.min(last.unix_ms);
            }
            answered += 1;
            samples.extend(own);
        }
        let start = samples.iter().map(|sample| period_of(sample).start).min().unwrap_or(0);
        let period = start..samples.iter().map(|sample| sample.unix_ms).max().unwrap_or(0).min(complete_until);
        let totals = words::used(app);
        html! {
            @if !period.is_empty() || !totals.is_empty() {
                section #usage {
                    h2 { "Use " @if answered < self.count && !period.is_empty() { small { "the charts cover " (answered) " of " (self.count) " executors" } } }
                    @if !period.is_empty() { div #charts .charts { @for kind in &KINDS { (chart(kind, &samples, &period)) } } }
                    @if !totals.is_empty() { ul #used { @for line in &totals { li { (plain(line)) } } } }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn executors_side_by_side_add_up_and_those_in_turn_do_not() {
        let sample = |from: u64, to: u64| UsageSample { unix_ms: to, duration_ms: to - from, ..Default::default() };
        let samples = [sample(0, 1500), sample(1500, 2000), sample(1000, 2000), sample(3000, 4000)];
        assert_eq!(sum(&samples, &(0..4000), 4, |_| Some(2.)), [Some(2.), Some(4.), None, Some(2.)]);
    }
}
