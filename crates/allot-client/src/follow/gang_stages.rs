//! The output of a job's stages that are gangs. Each is an application of its own, and is followed as one.

use allot_proto::v1::Application;
use futures_util::future::try_join_all;

use super::filter::Selection;
use super::watcher::Watcher;
use super::{Event, FollowError, OutputFilter};
use crate::ClientError;

/// The positions of those that are selected.
pub(super) fn selected(app: &Application, selection: &Selection) -> Vec<usize> {
    let stages = app.stages().iter().enumerate();
    let is_selected = |position: usize| selection.stage.is_none_or(|stage| stage as usize == position);
    stages
        .filter(|(position, stage)| stage.gang_size > 0 && is_selected(*position))
        .map(|(position, _)| position)
        .collect()
}

async fn pass_on(watcher: &Watcher, selection: &Selection, position: usize) -> Result<(), ClientError> {
    let gang_of =
        |app: &Application| Some(app.job.as_ref()?.stages[position].gang_app_id.clone()).filter(|id| !id.is_empty());
    if selection.follow {
        watcher.until(|app| gang_of(app).is_some() || app.exit.is_some()).await;
    }
    let Some(id) = watcher.look(gang_of) else { return Ok(()) };
    let gang = watcher.client.awaited_application(&id).await?;
    let Selection { follow, task, attempt, tail, tag, .. } = *selection;
    let filter = OutputFilter { task, attempt, tail, tag: tag && follow && task.is_none(), ..OutputFilter::default() };
    let following = if follow {
        watcher.client.follow_with_output(gang, &filter)
    } else {
        watcher.client.read_output(gang, &filter)
    };
    let mut following = following.map_err(|error| ClientError::BadRequest(error.to_string()))?;
    loop {
        match following.next().await {
            Ok(Some(event)) => watcher.emit(event).await,
            Ok(None) => return Ok(()),
            Err(FollowError::MissingOutput(problem)) => watcher.emit(Event::Warning(problem)).await,
            Err(FollowError::Client(error)) => return Err(error),
        }
    }
}

/// Side by side if they are followed, and otherwise in turn.
pub(super) async fn pass_on_all(watcher: &Watcher, selection: &Selection) -> Result<(), ClientError> {
    let stages =
        watcher.look(|app| selected(app, selection)).into_iter().map(|position| pass_on(watcher, selection, position));
    if selection.follow {
        return try_join_all(stages).await.map(drop);
    }
    for stage in stages.collect::<Vec<_>>() {
        stage.await?;
    }
    Ok(())
}
