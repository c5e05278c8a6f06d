use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use allot_config::{MasterSettings, Role, Settings, Sources};
use allot_core::Inventory;
use allot_proto::v1::{self, link_response::Message};

use tokio::sync::oneshot;

use super::*;
use crate::auth::caller::Caller;
use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::store::sqlite::Sqlite;
use crate::store::{Change, Records, Store};

/// A real store whose commits fail while the flag is set: before writing, or after.
struct Failing {
    inner: Sqlite,
    failing: Arc<AtomicBool>,
    writes_anyway: bool,
}

impl Store for Failing {
    fn load(&mut self) -> Result<Records, StoreError> {
        self.inner.load()
    }

    fn read_blob(&mut self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.inner.read_blob(key)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let failing = self.failing.load(Ordering::SeqCst);
        if !failing || self.writes_anyway {
            self.inner.commit(changes)?;
        }
        if failing { Err(StoreError::Database("disk full".into())) } else { Ok(()) }
    }
}

fn settings() -> MasterSettings {
    let sources = Sources::new(&[Role::Master]).conf(&["spark.deploy.recoveryMode=NONE".to_owned()]);
    Settings::load(&sources).unwrap().master(|_| Default::default()).unwrap()
}

async fn connect(engine: &Handle) -> mpsc::Receiver<Vec<Message>> {
    let (outbox, inbox) = mpsc::channel(16);
    let inventory = Some((&Inventory { cores: 4, ..Inventory::default() }).into());
    let register = v1::Register { worker_id: "w".into(), host: "h".into(), inventory, ..Default::default() };
    engine.call(|engine| engine.register(register, outbox), |_, _| Ok(())).await.unwrap();
    inbox
}

async fn submit(engine: &Handle) -> Result<u64, Rejection> {
    let command = Some(v1::Command { argv: vec!["true".into()], ..v1::Command::default() });
    let submission = v1::SubmitRequest { idempotency_key: "key".into(), command, ..Default::default() }.try_into()?;
    engine.submit(Caller::anyone(), submission).await.map(|app| app.id.parse::<allot_core::AppId>().unwrap().number())
}

async fn launches(mut link: mpsc::Receiver<Vec<Message>>) -> usize {
    let is_launch =
        |it: &&Message| matches!(it, Message::Desired(it) if it.executors.iter().any(|it| !it.command.is_empty()));
    let mut count = 0;
    while let Some(batch) = link.recv().await {
        count += batch.iter().filter(is_launch).count();
    }
    count
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_launched_before_its_commit_and_a_retry_runs_it_once() {
    for writes_anyway in [false, true] {
        let failing = Arc::new(AtomicBool::new(false));
        let store = Failing { inner: Sqlite::in_memory().unwrap(), failing: failing.clone(), writes_anyway };
        let settings = settings();
        let engine = Engine::start(Box::new(store), (&settings).into(), Clock::new().read()).unwrap();
        let ((leadership, mut leadership_changes), (stop, stopped)) =
            (watch::channel(Leadership::Closed), oneshot::channel());
        let running = tokio::spawn(async move { lead(&leadership, engine, async { stopped.await.unwrap() }).await });
        leadership_changes.changed().await.unwrap();
        let handle = Handle::new(leadership_changes);

        let link = connect(&handle).await;
        failing.store(true, Ordering::SeqCst);
        assert!(matches!(submit(&handle).await, Err(Rejection::NotStored(_))));
        assert_eq!(launches(link).await, 0);

        failing.store(false, Ordering::SeqCst);
        let link = connect(&handle).await;
        assert_eq!(submit(&handle).await.unwrap(), 0);
        stop.send(Leadership::Closed).ok().unwrap();
        assert_eq!(launches(link).await, 1);
        running.await.unwrap().unwrap();
    }
}

#[test]
fn a_store_from_a_later_release_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("master.db");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(&file).unwrap();
    assert!(matches!(Sqlite::open(folder.path()), Err(StoreError::TooNew(99))));
    assert_eq!(std::fs::read(&file).unwrap(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_get_as_much_time_as_slow_queries() {
    let settings = settings();
    let engine =
        Engine::start(Box::new(Sqlite::in_memory().unwrap()), (&settings).into(), Clock::new().read()).unwrap();
    let [(changes, for_changes), (queries, for_queries)] = [(); 2].map(|()| mpsc::channel(INBOX));
    let order = Arc::new(std::sync::Mutex::new(String::new()));
    for (queue, letter, count, millis) in [(changes, 'c', 4, 60), (queries, 'q', 2, 1000)] {
        for order in std::iter::repeat_n(order.clone(), count) {
            let operation: Operation = Box::new(move |_| {
                std::thread::sleep(Duration::from_millis(millis));
                order.lock().unwrap().push(letter);
                Box::new(|_, _| {})
            });
            queue.send(operation).await.ok().unwrap();
        }
    }
    tokio::task::spawn_blocking(|| run(engine, for_changes, for_queries)).await.unwrap().unwrap();
    let order = order.lock().unwrap();
    assert!(order.ends_with("ccq") && order.len() == 6, "{order}");
}
