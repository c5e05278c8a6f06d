//! Keeps a followed application's state current, and passes events on to the consumer.

use std::time::Duration;

use allot_proto::v1::{Application, ApplicationState};
use tokio::sync::{mpsc, watch};

use super::notices::Notices;
use super::{Event, FollowError};
use crate::rpc::{Client, ClientError};

/// The reason for a wait can change while the application does not, so it is asked for again this often.
const ASK_AGAIN: Duration = Duration::from_secs(5);

pub(super) struct Watcher {
    pub(super) client: Client,
    pub(super) app_id: String,
    latest: watch::Sender<Application>,
    events: mpsc::Sender<Result<Event, FollowError>>,
}

impl Watcher {
    pub(super) fn new(
        client: Client,
        latest: watch::Sender<Application>,
        events: mpsc::Sender<Result<Event, FollowError>>,
    ) -> Self {
        let app_id = latest.borrow().id.clone();
        Self { client, app_id, latest, events }
    }

    /// Looks at the application as it last stood.
    pub(super) fn look<T>(&self, look: impl FnOnce(&Application) -> T) -> T {
        look(&self.latest.borrow())
    }

    /// Returns once the condition holds, which takes [`Self::watch_to_the_end`] running beside it.
    pub(super) async fn until(&self, condition: impl Fn(&Application) -> bool) {
        // This fails only without a sender, and `self` has one.
        let _ = self.latest.subscribe().wait_for(condition).await;
    }

    /// Waits while the consumer is behind.
    pub(super) async fn emit(&self, event: Event) {
        // When the consumer goes, it ends this task.
        let _ = self.events.send(Ok(event)).await;
    }

    pub(super) async fn watch_to_the_end(&self) -> Result<(), ClientError> {
        let mut watch = self.client.watch(&self.app_id);
        let mut notices = Notices::default();
        let mut news = self.look(|app| notices.about(app));
        loop {
            for notice in news {
                self.emit(Event::Notice(notice)).await;
            }
            if self.look(|app| app.exit.is_some()) {
                return Ok(());
            }
            let is_waiting = self.look(|app| app.state() == ApplicationState::Waiting);
            let ask_again = async {
                tokio::time::sleep(ASK_AGAIN).await;
                self.client.application(&self.app_id).await
            };
            news = tokio::select! {
                app = watch.next() => {
                    self.latest.send_replace(app?);
                    self.look(|app| notices.about(app))
                }
                Ok(app) = ask_again, if is_waiting => notices.about(&app),
            };
        }
    }
}
