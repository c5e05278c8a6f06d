//! The sums at the top of the first page. As in `allot status`, they are of the connected workers.

use allot_core::{ResourceName, plain};
use allot_proto::v1;
use allot_proto::words::{gib, joined, number};
use maud::{Markup, html};

use super::chart::{self, Chart, Line, Style, TimeAxis, rounded};
use super::listing::Asked;
use super::widgets::bar;
use crate::rejection::Rejection;
use crate::web::chart_store::{Period, Series};
use crate::web::device_counts::{CountsByResource, DeviceCounts, DeviceStatus};
use crate::web::{WebServer, sampling};

const RESOURCES_SHOWN: usize = 8;

fn resource(name: &ResourceName, counts: &DeviceCounts, series: &Series, periods: Markup) -> Markup {
    let line = |figure, label, style| Line::of(series, &sampling::key(figure, name.as_str()), label, style);
    let mut lines = vec![line("total", "connected", Style::Bound), line("allocated", "allocated", Style::Held)];
    let is_partly_measured = counts.busy.is_some() && counts.measured < counts.connected();
    if is_partly_measured {
        lines.push(line("measured", "allocated of those that report", Style::Part));
        lines.push(line("busy", "really used of those", Style::Used));
    } else if counts.busy.is_some() {
        lines.push(line("busy", "really used", Style::Used));
    }
    let subject = format!("{name} over time");
    let chart =
        Chart { subject: &subject, unit: name.as_str(), step_ms: series.step_ms, axis: TimeAxis::UntilNow, lines };
    let is_other = |status: DeviceStatus| {
        !matches!(status, DeviceStatus::Free | DeviceStatus::Unknown) && counts.count(status) > 0
    };
    let others: Vec<_> = DeviceStatus::ALL
        .into_iter()
        .filter(|(status, ..)| is_other(*status))
        .map(|(it, word, _)| format!("{} {word}", counts.count(it)))
        .collect();
    html! {
        section.card.stock data-key=(name) {
            div.title {
                h2 { strong { (counts.count(DeviceStatus::Free)) } " of " (counts.connected()) " " (plain(name.as_str())) " free" }
                (periods)
            }
            p {
                @if others.is_empty() { "nothing is held" } @else { (joined(others)) }
                @if let away @ 1.. = counts.count(DeviceStatus::Unknown) { "; " (away) " more on workers that are not connected" }
            }
            (chart.render())
            @match counts.busy {
                Some(busy) if is_partly_measured => p.empty {
                    "Only " (counts.measured) " of " (counts.connected()) " report their load. Of those, "
                    (rounded(counts.measured_allocated)) " are allocated and " (rounded(busy)) " really used."
                },
                Some(_) => {}
                None => p.empty { "No driver reports its load." },
            }
        }
    }
}

fn workers(status: &v1::GetStatusResponse, by_resource: &CountsByResource) -> Markup {
    let (cores, memory) = (status.cores.unwrap_or_default(), status.memory_mib.unwrap_or_default());
    let (away, lost) = (status.disconnected_workers, status.lost_workers);
    let count = |state: &str| status.applications.get(state).copied().unwrap_or(0);
    let quantities = status.resources.iter().filter(|(name, _)| by_resource.keys().all(|it| it.as_str() != *name));
    let meter = |usage: &v1::Usage, figure: fn(f64) -> String, unit: &str| {
        html! {
            p { (figure(usage.used)) " of " (figure(usage.total)) " " (plain(unit)) " held" }
            (bar([("running", usage.used / usage.total.max(1.))]))
        }
    };
    html! {
        section #totals .card.stock {
            h2 { strong { (status.alive_workers - away) } " of " (status.alive_workers + lost) " workers connected" }
            p {
                @if away + lost > 0 { a href="/?show=trouble" { (away) " disconnected, " (lost) " lost" } ". " }
                "Applications: " a href="/apps?show=running" { (count("running")) " running" } ", " a href="/queue" { (count("waiting")) " waiting" }
            }
            (meter(&cores, number, "cores"))
            (meter(&memory, gib, "GiB"))
            @for (name, usage) in quantities.take(RESOURCES_SHOWN) { (meter(usage, number, name)) }
        }
    }
}

pub(super) async fn summary(
    server: &WebServer,
    asked: &Asked,
    status: &v1::GetStatusResponse,
) -> Result<Markup, Rejection> {
    let (by_resource, period) = (server.device_counts().await?, Period::named(asked.get("period")));
    let series = server.series(sampling::CLUSTER, period, sampling::of_cluster(&by_resource)).await?;
    let mut resources: Vec<_> = by_resource.iter().collect();
    resources.sort_by_key(|(name, _)| name.as_str() != "gpu");
    Ok(html! {
        div #summary .summary {
            @for (position, (name, counts)) in resources.into_iter().take(RESOURCES_SHOWN).enumerate() {
                (resource(name, counts, &series, html! { @if position == 0 { (chart::periods(asked)) } }))
            }
            (workers(status, &by_resource))
        }

    })
}
