//! Takes the figures for the charts of the cluster and the teams, for as long as this master leads.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use allot_proto::v1;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::WebServer;
use super::chart_store::{ChartStore, Figures, Period, Series};
use super::device_counts::CountsByResource;
use crate::archive::Archive;
use crate::rejection::Rejection;
use crate::{clock, views};

pub(super) const CLUSTER: &str = "cluster";
pub(super) const TEAMS: &str = "teams";

/// The name under which a figure of something, such as a resource, is stored.
pub(super) fn key(figure: &str, of: &str) -> String {
    format!("{figure} {of}")
}

pub(super) fn of_cluster(by_resource: &CountsByResource) -> Figures {
    let mut figures = Figures::new();
    for (name, counts) in by_resource {
        let mut add = |figure, value| figures.insert(key(figure, name.as_str()), value);
        add("total", counts.connected() as f64);
        add("allocated", counts.allocated);
        if let Some(busy) = counts.busy {
            add("measured", counts.measured_allocated);
            add("busy", busy);
        }
    }
    figures
}

/// Those that some team has a quota of, or else GPUs if any are held, or else cores.
pub(super) fn team_resources(teams: &[v1::Team]) -> BTreeSet<&str> {
    let with_quota: BTreeSet<_> = teams.iter().flat_map(|team| team.quota.keys()).map(String::as_str).collect();
    match with_quota.is_empty() {
        true if teams.iter().any(|team| team.used.contains_key("gpu")) => ["gpu"].into(),
        true => ["cpu"].into(),
        false => with_quota,
    }
}

pub(super) fn of_teams(teams: &[v1::Team]) -> Figures {
    let (mut figures, mut resources) = (Figures::new(), team_resources(teams));
    resources.extend(["gpu", "cpu"].into_iter().filter(|_| teams.iter().all(|team| team.quota.is_empty())));
    for team in teams {
        for resource in &resources {
            for (figure, amounts) in
                [("quota", &team.effective_quota), ("used", &team.used), ("borrowed", &team.borrowed)]
            {
                let amount = amounts.get(*resource).copied().unwrap_or(0.);
                figures.insert(key(figure, &format!("{resource} {}", team.name)), amount);
            }
        }
    }
    figures
}

impl WebServer {
    /// The stored figures, with the present ones as the last step. If the file cannot be read, the log says why.
    pub(super) async fn series(
        &self,
        subject: &'static str,
        period: Period,
        present: Figures,
    ) -> Result<Series, Rejection> {
        let charts = self.charts.clone();
        let read = move |archive: &Archive| charts.read(archive, subject, clock::wall(), period);
        let mut series = self.engine.archive()?.run(read).await.unwrap_or_default();
        if series.bins.last().is_some_and(Figures::is_empty) {
            series.bins.pop();
        }
        series.bins.push(present);
        Ok(series)
    }
}

/// Returns what is wrong with the file, if anything.
async fn sample(server: &WebServer) -> Result<Option<String>, Rejection> {
    let cluster = of_cluster(&*server.device_counts().await?);
    let teams = of_teams(&server.engine.query(|state| Ok(views::teams::list(state).teams)).await?);
    let charts = server.charts.clone();
    let write = move |archive: &Archive| {
        let mut subjects = [(CLUSTER, cluster), (TEAMS, teams)].into_iter().filter(|(_, figures)| !figures.is_empty());
        let error =
            subjects.try_for_each(|(subject, figures)| charts.add(archive, subject, clock::wall(), &figures)).err()?;
        let path = archive.file_beside(ChartStore::EXTENSION).unwrap_or_default();
        Some(format!("cannot store the web UI's charts in {} ({error}); if it is damaged, delete it", path.display()))
    };
    Ok(server.engine.archive()?.run(write).await)
}

pub(super) async fn run(server: &WebServer) -> Infallible {
    let step_ms = Period::ALL[0].step_ms;
    // In the middle of each step, so that a little delay leaves none out.
    let (first, step) =
        (Duration::from_millis(step_ms - (clock::wall().0 + step_ms / 2) % step_ms), Duration::from_millis(step_ms));
    let (mut ticks, mut has_warned) = (interval_at(Instant::now() + first, step), false);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let trouble = sample(server).await.unwrap_or_default();
        if let Some(trouble) = trouble.as_ref().filter(|_| !has_warned) {
            tracing::warn!("{trouble}");
        }
        has_warned = trouble.is_some();
    }
}
