//! What the driver of a driven application asks for.

use std::time::Duration;

use allot_core::{AppId, Application, Directions, Driving, Event, Exit};
use allot_proto::v1::DriveRequest;

use crate::auth::caller::Caller;
use crate::connections::drivers::DriverConnection;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;

const MAX_PROFILES: usize = 1000;
const MAX_TOGETHER: u32 = 100_000;
const MAX_REASON_BYTES: usize = 2000;

pub(crate) fn require_driven(app: &Application) -> Result<&Driving, Rejection> {
    app.driving().ok_or_else(|| {
        Rejection::Invalid(format!("{} has no driver; submit an application with `driven` to drive it", app.id))
    })
}

fn directions(app: &Application, request: DriveRequest) -> Result<Directions, Rejection> {
    let driving = require_driven(app)?;
    let first = driving.targets.get(&0).cloned().unwrap_or_default();
    let targets = request.targets.into_iter().map(|target| target.read(&first));
    let (ready, stop, end) = (request.ready, request.stop, request.end.map(Exit::from));
    let idle = request
        .idle
        .map(|idle| idle.indices.into_iter().filter(|index| (*index as usize) < app.executors.len()).collect());
    let directions =
        Directions { targets: targets.collect::<Result<_, _>>()?, ready, stop, end, remark: request.remark, idle };
    let kept = driving.targets.iter().filter(|(id, _)| !directions.targets.contains_key(id));
    if kept.chain(&directions.targets).filter(|(_, it)| it.max_executors != Some(0)).count() > MAX_PROFILES {
        let problem = format!("executors of more than {MAX_PROFILES} profiles are wanted at once; use fewer profiles");
        Err(Rejection::Invalid(problem))
    } else if directions.end.as_ref().is_some_and(|exit| exit.to_string().len() > MAX_REASON_BYTES) {
        Err(Rejection::Invalid(format!("the text in `end` is longer than {MAX_REASON_BYTES} bytes; shorten it")))
    } else if directions.remark.as_ref().is_some_and(|remark| remark.len() > MAX_REASON_BYTES) {
        Err(Rejection::Invalid(format!("`remark` is longer than {MAX_REASON_BYTES} bytes; shorten it")))
    } else if directions.targets.values().any(|target| target.together > MAX_TOGETHER) {
        Err(Rejection::Invalid(format!("at most {MAX_TOGETHER} executors can be placed together; ask for fewer")))
    } else {
        Ok(directions)
    }
}

impl Engine {
    fn direct(&mut self, app_id: &str, request: DriveRequest) -> Result<AppId, Rejection> {
        let app = self.state.find(app_id)?;
        let (id, directions) = (app.id.clone(), directions(app, request)?);
        self.apply(Event::Directed(id.clone(), directions));
        Ok(id)
    }
}

impl Handle {
    /// Takes a stream's first message. The stream replaces any that the application has.
    pub(crate) async fn connect_driver(
        &self,
        caller: Caller,
        first: DriveRequest,
    ) -> Result<DriverConnection, Rejection> {
        self.commit(move |engine| {
            caller.own(&engine.state, &first.app_id)?;
            let id = engine.direct(&first.app_id.clone(), first)?;
            Ok(engine.drivers.open(&id))
        })
        .await
    }

    /// Takes a later message, which the stream is then woken to answer.
    pub(crate) async fn direct(&self, connection: DriverConnection, request: DriveRequest) -> Result<(), Rejection> {
        let direct = move |engine: &mut Engine| match connection.is_current() {
            true => engine.direct(connection.app.as_str(), request),
            false => Err(Rejection::Interrupted),
        };
        let wake = |engine: &Engine, app| {
            engine.drivers.wake(&app);
            Ok(())
        };
        self.call(direct, wake).await
    }

    pub(crate) async fn disconnect_driver(&self, connection: DriverConnection, silent_for: Duration) {
        self.tell(move |engine| {
            if connection.is_current() {
                engine.drivers.close(&connection.app, silent_for, engine.now);
                engine.apply(Event::DriverAway(connection.app));
            }
        })
        .await;
    }
}
