//! One resource in sum: how many of its devices are free, and a chart of what was allocated against what was busy.

use allot_core::{ResourceName, plain};
use allot_proto::words::{clock, joined, number};
use maud::{Markup, html};

use crate::web::device_counts::{DeviceCounts, DeviceStatus};
use crate::web::history::Sample;

const MOST_POINTS: usize = 240;

fn tenths(value: f64) -> String {
    number((value * 10.).round() / 10.)
}

/// The corners of a line through the samples' means, in a square of 1000 whose top is `top`.
fn points(samples: &[Sample], top: f32, value: impl Fn(&Sample) -> Option<f32>) -> String {
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else { return String::new() };
    let span = last.at.since(first.at).as_secs_f32().max(0.001);
    let point = |group: &[Sample], at: &Sample| {
        let (sum, count) = group.iter().filter_map(&value).fold((0., 0.), |(sum, count), it| (sum + it, count + 1.));
        let (x, y) = (at.at.since(first.at).as_secs_f32() / span, 1. - sum / count / top);
        (count > 0.).then(|| format!("{:.0},{:.0} ", x.min(1.) * 1000., y * 1000.))
    };
    let groups = samples.chunks(samples.len().div_ceil(MOST_POINTS));
    groups.filter_map(|group| point(group, &group[0])).chain(point(&[*last], last)).collect()
}

pub(super) fn resource(name: &ResourceName, counts: &DeviceCounts, mut samples: Vec<Sample>) -> Markup {
    samples.push(counts.into());
    let top = samples.iter().map(|it| it.total).fold(1., f32::max);
    let (name, span) = (plain(name.as_str()), samples[samples.len() - 1].at.since(samples[0].at).as_secs());
    let others = DeviceStatus::ALL.iter().filter(|(it, ..)| *it != DeviceStatus::Free && counts.count(*it) > 0);
    let others: Vec<_> = others.map(|(it, word, _)| format!("{} {word}", counts.count(*it))).collect();
    let allocated = points(&samples, top, |it| Some(it.allocated));
    html! {
        section.card.stock {
            h2 { strong { (counts.count(DeviceStatus::Free)) } " of " (counts.by_status.iter().sum::<u64>()) " " (name) " free" }
            p { @if others.is_empty() { "nothing is held" } @else { (joined(others)) } }
            figure {
                @if samples.len() > 1 {
                    svg.chart viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img"
                        aria-label={ (name) " allocated and busy over the last " (clock(span)) ", on a scale to " (top) } {
                        polygon.allocated points={ "0,1000 " (allocated) "1000,1000" } {}
                        polyline.allocated points=(allocated) {}
                        polyline.busy points=(points(&samples, top, |it| it.busy)) {}
                    }
                    div.axis { span { (clock(span)) " ago" } span { "height: " (top) " " (name) } span { "now" } }
                }
                figcaption {
                    span.key.allocated { (tenths(counts.allocated)) " allocated" }
                    @match counts.busy {
                        Some(busy) => span.key.busy { (tenths(busy)) " really used" },
                        None => span { "no driver reports its load" },
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use allot_core::Timestamp;

    use super::*;

    #[test]
    fn a_line_is_scaled_to_its_box_skips_what_is_unknown_and_stays_short() {
        let sample = |second: u64, busy| Sample { at: Timestamp(second * 1000), total: 8., allocated: 4., busy };
        let few = [sample(10, Some(8.)), sample(15, None), sample(30, Some(2.))];
        assert_eq!(points(&few, 8., |it| it.busy), "0,0 1000,750 1000,750 ");
        let many: Vec<_> = (0..5760).map(|at| sample(at, Some((at % 2) as f32 * 8.))).collect();
        let line = points(&many, 8., |it| it.busy);
        assert_eq!((line.matches(",500 ").count(), line.matches(' ').count()), (MOST_POINTS, MOST_POINTS + 1));
    }
}
