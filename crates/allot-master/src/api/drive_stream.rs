//! One driver's stream: its directions go to the engine, and what has become of its executors comes back.
//!
//! The stream keeps its own note of what it has reported and asks for the difference when it is ready to send, so the
//! engine queues nothing for a slow driver.

use std::time::Duration;

use allot_core::{Application, Directions, Event, Exit};
use allot_proto::v1::{DriveRequest, DriveResponse};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::auth::caller::Caller;
use crate::connections::drivers::DriverConnection;
use crate::connections::workers::HEARTBEATS_PER_TIMEOUT;
use crate::engine::Engine;
use crate::engine::run_loop::Handle;
use crate::rejection::Rejection;
use crate::views::driven::Reported;

const MAX_PROFILES: usize = 1000;
const MAX_REASON_BYTES: usize = 2000;

type Responses = mpsc::Sender<Result<DriveResponse, Status>>;

fn directions(app: &Application, request: DriveRequest) -> Result<Directions, Rejection> {
    let driving = app.driving.as_ref().ok_or_else(|| {
        Rejection::Invalid(format!("{} has no driver; submit an application with `driven` to drive it", app.id))
    })?;
    let max_cores = driving.targets.get(&0).and_then(|first| first.max_cores);
    let targets = request.targets.into_iter().map(|target| target.read(max_cores));
    let (ready, stop, end) = (request.ready, request.stop, request.end.map(Exit::from));
    let directions = Directions { targets: targets.collect::<Result<_, _>>()?, ready, stop, end };
    let kept = driving.targets.iter().filter(|(id, _)| !directions.targets.contains_key(id));
    if kept.chain(&directions.targets).filter(|(_, it)| it.max_executors != Some(0)).count() > MAX_PROFILES {
        let problem = format!("executors of more than {MAX_PROFILES} profiles are wanted at once; use fewer profiles");
        Err(Rejection::Invalid(problem))
    } else if directions.end.as_ref().is_some_and(|exit| exit.to_string().len() > MAX_REASON_BYTES) {
        Err(Rejection::Invalid(format!("the text in `end` is longer than {MAX_REASON_BYTES} bytes; shorten it")))
    } else {
        Ok(directions)
    }
}

fn direct(engine: &mut Engine, app_id: &str, request: DriveRequest) -> Result<allot_core::AppId, Rejection> {
    let app = engine.state.find(app_id)?;
    let (id, directions) = (app.id.clone(), directions(app, request)?);
    engine.apply(Event::Directed(id.clone(), directions));
    Ok(id)
}

/// Takes in the first message, and serves the rest of the stream.
pub(crate) async fn open(
    (engine, caller): (Handle, Caller),
    first: DriveRequest,
    requests: Streaming<DriveRequest>,
) -> Result<ReceiverStream<Result<DriveResponse, Status>>, Rejection> {
    let ((responses, stream), (accepted, verdict)) = (mpsc::channel(1), tokio::sync::oneshot::channel());
    // A task of its own, because the call can be cancelled at any point and the engine must still hear the connection close.
    // It ends with either stream, or with the application.
    tokio::spawn(async move {
        let reported = Reported::from_index(first.first_executor);
        let open = move |engine: &mut Engine| {
            caller.own(&engine.state, &first.app_id)?;
            let id = direct(engine, &first.app_id.clone(), first)?;
            Ok((engine.drivers.open(&id), engine.drivers.timeout / HEARTBEATS_PER_TIMEOUT))
        };
        let (connection, interval) = match engine.call(open, |_, opened| Ok(opened)).await {
            Ok(opened) => opened,
            Err(rejection) => return drop(accepted.send(Err(rejection))),
        };
        let _ = accepted.send(Ok(()));
        let silent_for = tokio::select! {
            heard = listen(&engine, &connection, requests, interval) => heard,
            told = tell(&engine, connection.clone(), reported, &responses, interval) => told.map(|()| Duration::ZERO),
        };
        let (silent_for, rejection) = silent_for.map_or_else(|it| (Duration::ZERO, Some(it)), |it| (it, None));
        let close = move |engine: &mut Engine| {
            if connection.is_current() {
                engine.drivers.close(&connection.app, silent_for, engine.now);
                engine.apply(Event::DriverAway(connection.app));
            }
        };
        engine.tell(close).await;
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
        let connection = connection.clone();
        let apply = move |engine: &mut Engine| match connection.is_current() {
            true => direct(engine, connection.app.as_str(), request),
            false => Err(Rejection::Interrupted),
        };
        engine
            .call(apply, |engine, app| {
                engine.drivers.wake(&app);
                Ok(())
            })
            .await?;
    }
    Ok(interval * missed)
}

/// Returns when the application has ended or the driver has gone.
async fn tell(
    engine: &Handle,
    mut connection: DriverConnection,
    mut reported: Reported,
    responses: &Responses,
    interval: Duration,
) -> Result<(), Rejection> {
    loop {
        let Ok(place) = responses.reserve().await else { return Ok(()) };
        connection.changes.mark_unchanged();
        let app = connection.app.clone();
        let read = move |engine: &mut Engine| {
            let (response, is_whole) = reported.news(&engine.state, engine.state.find(app.as_str())?);
            Ok((response, is_whole, reported))
        };
        let (response, is_whole);
        (response, is_whole, reported) = engine.read(read).await?;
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
