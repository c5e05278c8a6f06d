//! While this master leads: moves ended applications from the engine to the archive, and prunes that.

use std::convert::Infallible;
use std::time::Duration;

use crate::archive::Archive;
use crate::clock;
use crate::engine::{ArchiveNews, Handle};
use crate::rejection::Rejection;

/// What ends within this time is moved together, in the order of submission. Neighbours in that order share pages in
/// both files, so each page is written far less often than if applications were moved as they end.
const INTERVAL: Duration = Duration::from_secs(1);

/// Returns whether there may be more to do at once.
async fn archive_once(engine: &Handle, last_trouble: &mut Option<String>) -> Result<bool, Rejection> {
    let archive = engine.archive()?;
    let next = match engine.next_for_archive().await {
        Err(Rejection::Unreadable(cause)) => Err(cause),
        next => Ok(next?),
    };
    let write = move |archive: &Archive| {
        let are_more_due = next.as_ref().is_ok_and(|due| due.has_more);
        let added = next.and_then(|due| archive.add(due.additions).map(|()| due.sent).map_err(|it| it.to_string()));
        let pruned = archive.prune(clock::wall()).map_err(|error| error.to_string());
        let trouble = added.as_ref().err().or(pruned.as_ref().err()).map(|cause| {
            format!(
                "cannot write the history in {} ({cause}), so ended applications stay in memory",
                archive.path().display()
            )
        });
        let pruned = pruned.unwrap_or_default();
        let has_more = trouble.is_none() && (are_more_due || pruned.has_more);
        let (archived, totals) = (added.unwrap_or_default(), archive.totals().ok());
        (ArchiveNews { archived, dropped_ids: pruned.app_ids, totals, trouble }, has_more)
    };
    let (news, has_more) = archive.run(write).await;
    if let Some(trouble) = news.trouble.as_ref().filter(|_| last_trouble.is_none()) {
        tracing::error!("{trouble}");
    }
    last_trouble.clone_from(&news.trouble);
    engine.take_archive_news(news).await?;
    Ok(has_more)
}

pub(super) async fn run(engine: Handle) -> Infallible {
    let mut last_trouble = None;
    loop {
        if !matches!(archive_once(&engine, &mut last_trouble).await, Ok(true)) {
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
