//! A chart of some figures over equal steps of time.

use std::fmt::Write;

use allot_core::plain;
use allot_proto::words::number;
use maud::{Markup, html};

use super::listing::Asked;
use super::widgets::rough_time;
use crate::web::chart_store::{Period, Series};

/// The side of the square that is drawn in, and then stretched.
const SIZE: f64 = 1000.;
/// How many stretches of time have a tooltip of their own.
const TOOLTIPS: usize = 40;

/// Each has its own stroke as well as its own colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// What is held, with the area below it filled.
    Held,
    /// What is really used.
    Used,
    /// A bound, such as a quota.
    Bound,
    /// A part of what is held.
    Part,
}

impl Style {
    fn class(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Used => "used",
            Self::Bound => "bound",
            Self::Part => "part",
        }
    }
}

pub(super) struct Line {
    pub(super) label: &'static str,
    pub(super) style: Style,
    /// One for each step. None is a gap.
    pub(super) values: Vec<Option<f64>>,
}

impl Line {
    pub(super) fn of(series: &Series, key: &str, label: &'static str, style: Style) -> Self {
        Self { label, style, values: series.bins.iter().map(|bin| bin.get(key).copied()).collect() }
    }
}

/// What the times of a chart count from.
#[derive(Clone, Copy)]
pub(super) enum TimeAxis {
    UntilNow,
    SinceStart,
}

pub(super) struct Chart<'a> {
    pub(super) subject: &'a str,
    pub(super) unit: &'a str,
    pub(super) step_ms: u64,
    pub(super) axis: TimeAxis,
    pub(super) lines: Vec<Line>,
}

/// To a tenth, or to a hundredth below 1.
pub(super) fn rounded(value: f64) -> String {
    let parts = if value < 1. { 100. } else { 10. };
    number((value * parts).round() / parts)
}

/// The least of 1, 2, 4, 6 and 8 times a power of ten that is no lower, so that its half is a round number too.
fn round_top(highest: f64) -> f64 {
    let power = 10f64.powf(highest.max(1.).log10().floor());
    [1., 2., 4., 6., 8., 10.]
        .map(|times| times * power)
        .into_iter()
        .find(|top| *top >= highest * 0.999)
        .unwrap_or(highest)
}

/// A level stretch for each step. With `is_area`, each unbroken run is closed along the bottom.
fn path(values: &[Option<f64>], top: f64, is_area: bool) -> String {
    let (mut path, width) = (String::new(), SIZE / values.len() as f64);
    let mut steps = 0;
    for run in values.chunk_by(|a, b| a.is_some() == b.is_some()) {
        let heights: Vec<_> = run.iter().flatten().map(|value| (SIZE * (1. - value / top)).round()).collect();
        let Some(first) = heights.first() else {
            steps += run.len();
            continue;
        };
        let _ = write!(path, "M{:.0} {}", steps as f64 * width, if is_area { SIZE } else { *first });
        for level in heights.chunk_by(|a, b| a == b) {
            steps += level.len();
            let _ = write!(path, "V{}H{:.0}", level[0], steps as f64 * width);
        }
        if is_area {
            let _ = write!(path, "V{SIZE}Z");
        }
    }
    path
}

impl Chart<'_> {
    fn steps(&self) -> usize {
        self.lines.first().map_or(0, |line| line.values.len())
    }

    fn time_at(&self, step: usize) -> String {
        match (self.axis, (self.steps() - step) as u64 * self.step_ms) {
            (TimeAxis::UntilNow, 0) => "now".into(),
            (TimeAxis::UntilNow, ms) => format!("{} ago", rough_time(ms)),
            (TimeAxis::SinceStart, _) if step == 0 => "start".into(),
            (TimeAxis::SinceStart, _) => format!("after {}", rough_time(step as u64 * self.step_ms)),
        }
    }

    fn figures_at(&self, step: usize) -> String {
        let figures =
            self.lines.iter().filter_map(|line| Some(format!("{} {}", rounded(line.values[step]?), line.label)));
        format!("{}: {}", self.time_at(step + 1), allot_proto::words::joined(figures))
    }

    /// Its legend has the latest value of each line.
    pub(super) fn render(&self) -> Markup {
        let latest = |line: &Line| line.values.iter().rev().flatten().next().copied();
        let lines: Vec<_> = self.lines.iter().filter(|line| latest(line).is_some()).collect();
        let top =
            round_top(lines.iter().flat_map(|line| line.values.iter().flatten()).fold(0., |top, value| value.max(top)));
        let (steps, unit) = (self.steps(), plain(self.unit));
        let stride = steps.div_ceil(TOOLTIPS).max(1);
        html! {
            figure.chart {
                @if steps > 1 {
                    div.scale aria-hidden="true" { span { (number(top)) " " (unit) } span { (number(top / 2.)) } span { "0" } }
                    svg viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img"
                        aria-label={ (plain(self.subject)) ", from " (self.time_at(0)) " to " (self.time_at(steps)) } {
                        path.grid d="M0 0H1000M0 500H1000M0 1000H1000" {}
                        @for line in &lines {
                            @if line.style == Style::Held { path.area d=(path(&line.values, top, true)) {} }
                        }
                        @for line in &lines { path class={ "line " (line.style.class()) } d=(path(&line.values, top, false)) {} }
                        @for step in (0..steps).step_by(stride) {
                            rect x=(step * 1000 / steps) width=(stride.min(steps - step) * 1000 / steps + 1) height="1000" {
                                title { (self.figures_at(step)) }
                            }
                        }
                    }
                    div.axis aria-hidden="true" { span { (self.time_at(0)) } span { (self.time_at(steps)) } }
                }
                figcaption {
                    @for line in &lines {
                        span class={ "key " (line.style.class()) } { (rounded(latest(line).unwrap_or(0.))) " " (line.label) }
                    }
                    @if steps > 1 { small { "means of the last " (rough_time(self.step_ms)) } }
                }
            }
        }
    }
}

/// Links that choose how far back the charts of a page go.
pub(super) fn periods(asked: &Asked) -> Markup {
    html! {
        nav.tabs.periods aria-label="Period of the charts" {
            @for period in Period::ALL {
                @let is_current = period == Period::named(asked.get("period"));
                a href=(asked.with("period", period.name)) aria-current=[is_current.then_some("true")] { (period.name) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_scaled_to_its_box_and_broken_where_nothing_is_known() {
        let values = [Some(8.), Some(8.), None, Some(2.)];
        assert_eq!(path(&values, 8., false), "M0 0V0H500M750 750V750H1000");
        assert_eq!(path(&values, 8., true), "M0 1000V0H500V1000ZM750 1000V750H1000V1000Z");
    }

    #[test]
    fn the_top_of_a_scale_is_round() {
        assert_eq!([0., 0.3, 1., 3., 8., 48., 369., 80_000.].map(round_top), [1., 1., 1., 4., 8., 60., 400., 80_000.]);
    }
}
