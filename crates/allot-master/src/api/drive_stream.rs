//! One driver's stream: its directions go to the engine, and what has become of its executors comes back.
//!
//! The stream keeps its own note of what it has reported and asks for the difference when it is ready to send, so the
//! engine queues nothing for a slow driver.

use std::time::Duration;

use allot_proto::v1::{DriveRequest, DriveResponse};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::auth::caller::Caller;
use crate::connections::drivers::DriverConnection;
use crate::connections::workers::HEARTBEATS_PER_TIMEOUT;
use crate::engine::{Handle, require_driven};
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::Entry;
use crate::views::driven::Reported;

type Responses = mpsc::Sender<Result<DriveResponse, Status>>;

/// Takes in the first message, and serves the rest of the stream.
pub(crate) async fn open(
    engine: Handle,
    caller: Caller,
    first: DriveRequest,
    requests: Streaming<DriveRequest>,
) -> Result<ReceiverStream<Result<DriveResponse, Status>>, Rejection> {
    let ((responses, stream), (accepted, verdict)) = (mpsc::channel(1), tokio::sync::oneshot::channel());
    // A task of its own, because the call can be cancelled at any point and the engine must still hear the connection close.
    // It ends with either stream, or with the application.
    tokio::spawn(async move {
        let reported = Reported::from_index(first.first_executor);
        let connection = match engine.connect_driver(caller.clone(), first).await {
            Ok(opened) => opened,
            Err(Rejection::NoSuchApplication(id)) => {
                let check = move |entry: Entry<'_>| {
                    caller.check_own(entry).and_then(|()| require_driven(entry.app()).map(drop))
                };
                let verdict = engine.look_up_for_follower(&id, check).await;
                let is_allowed = verdict.is_ok();
                let _ = accepted.send(verdict);
                if is_allowed && let Err(rejection) = report_ended(&engine, &id, reported, &responses).await {
                    let _ = responses.send(Err(rejection.into())).await;
                }
                return;
            }
            Err(rejection) => return drop(accepted.send(Err(rejection))),
        };
        let _ = accepted.send(Ok(()));
        let interval = connection.timeout / HEARTBEATS_PER_TIMEOUT;
        let silent_for = tokio::select! {
            silence = listen(&engine, &connection, requests, interval) => silence,
            sent = respond(&engine, connection.clone(), reported, &responses, interval) => sent.map(|()| Duration::ZERO),
        };
        let (silent_for, rejection) = silent_for.map_or_else(|it| (Duration::ZERO, Some(it)), |it| (it, None));
        engine.disconnect_driver(connection, silent_for).await;
        if let Some(rejection) = rejection {
            let _ = tokio::time::timeout(interval, responses.send(Err(rejection.into()))).await;
        }
    });
    verdict.await.unwrap_or(Err(Rejection::Interrupted))?;
    Ok(ReceiverStream::new(stream))
}

/// Returns for how long the driver had been silent when its stream ended. Silence is counted in missed intervals, so
/// that a master which was itself paused does not blame its drivers.
async fn listen(
    engine: &Handle,
    connection: &DriverConnection,
    mut requests: Streaming<DriveRequest>,
    interval: Duration,
) -> Result<Duration, Rejection> {
    let (mut missed, mut is_open, mut has_ended_it) = (0, true, false);
    while missed < HEARTBEATS_PER_TIMEOUT {
        let request = tokio::select! {
            request = requests.message(), if is_open => request,
            () = sleep_until(Instant::now() + interval) => {
                missed += u32::from(!has_ended_it);
                continue;
            }
        };
        let request = match request {
            Ok(Some(request)) => request,
            // A driver that has said all it has to say may still want to hear how things go.
            Ok(None) => {
                is_open = false;
                continue;
            }
            Err(_) => break,
        };
        (missed, has_ended_it) = (0, has_ended_it || request.end.is_some());
        engine.direct(connection.clone(), request).await?;
    }
    Ok(interval * missed)
}

/// Returns when the application has ended or the driver has gone.
async fn respond(
    engine: &Handle,
    mut connection: DriverConnection,
    mut reported: Reported,
    responses: &Responses,
    interval: Duration,
) -> Result<(), Rejection> {
    loop {
        let Ok(place) = responses.reserve().await else { return Ok(()) };
        connection.changes.mark_unchanged();
        let app = connection.app.number();
        let read = move |state: &State| {
            Ok((state.cluster.application(app).map(|app| reported.news(Entry::Live(state, app))), reported))
        };
        let news;
        (news, reported) = engine.query_in_order(read).await?;
        let Some((response, is_whole)) = news else {
            drop(place);
            return report_ended(engine, connection.app.as_str(), reported, responses).await;
        };
        let has_ended = response.exit.is_some();
        place.send(Ok(DriveResponse { heartbeat_interval_ms: interval.as_millis() as u64, ..response }));
        if has_ended {
            return Ok(());
        } else if is_whole {
            tokio::select! {
                changed = connection.changes.changed() => changed.map_err(|_| Rejection::Interrupted)?,
                () = responses.closed() => return Ok(()),
            }
        }
    }
}

/// Sends what is left to say of an application that has gone to the archive.
async fn report_ended(
    engine: &Handle,
    id: &str,
    mut reported: Reported,
    responses: &Responses,
) -> Result<(), Rejection> {
    loop {
        let (response, is_whole);
        ((response, is_whole), reported) =
            engine.look_up_for_follower(id, move |entry| Ok((reported.news(entry), reported))).await?;
        if responses.send(Ok(response)).await.is_err() || is_whole {
            return Ok(());
        }
    }
}
