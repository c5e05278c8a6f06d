//! `allot spark bridge`: the child of a Spark driver that submits its application and drives it.
//!
//! It outlives the driver just long enough to tell the master how that ended. Its stdin closing without a word means
//! that the driver was killed.

mod messages;
mod news;
mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allot_client::{Client, ClientError, Driver};
use allot_core::{Exit, Explanation};
use allot_proto::v1::{self, DriveResponse};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use self::messages::{FromDriver, Outbox, ToDriver, Verdict};
use self::news::News;
use self::request::Application;

/// How long the master has to say why an executor's connection closed.
const REASON_PATIENCE: Duration = Duration::from_secs(5);
/// How long the end is waited for once the master knows of it, and how long it is tried to tell the master.
const EXECUTORS_PATIENCE: Duration = Duration::from_secs(3);
const MASTER_PATIENCE: Duration = Duration::from_secs(30);
/// How long a master that is restarting is waited for at the start.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
/// How long a program that has stopped its context is given to exit, so that its result is the application's.
const EXIT_PATIENCE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);
const TAIL_BYTES: u64 = 8192;
const TAIL_LINES: usize = 25;
const TAILS_SHOWN: usize = 3;

type Inbox = mpsc::Receiver<Result<FromDriver, String>>;

struct Bridge {
    app: Application,
    client: Client,
    driver: Driver,
    outbox: Outbox,
    news: News,
    /// The profiles that have been asked for.
    profiles: BTreeSet<u32>,
    /// That of the default profile.
    first_target: v1::ExecutorTarget,
    /// Set once the context is stopped: until when the program's exit is waited for.
    exit_deadline: Option<Instant>,
    /// Executors whose connection has closed, and until when the reason is waited for.
    gone: BTreeMap<u32, Instant>,
    /// Why the master will not speak of the application any more, if that is so.
    disowned: Option<String>,
    /// The ends of the logs of executors that did not come up.
    tails: Vec<String>,
    has_had_executor: bool,
    has_told_end: bool,
}

/// Serves the plug-in on stdin and stdout, until the application is over.
pub async fn bridge() {
    // Whatever is aimed at the driver's terminal or process group must leave this process to report it.
    let _ = rustix::process::setsid();
    let _ignored = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut inbox, outbox) = (messages::inbox(), Outbox::open());
    match Bridge::start(&mut inbox, &outbox).await {
        Ok(bridge) => bridge.run(inbox).await,
        Err(text) => outbox.send(ToDriver::Ended { text }),
    }
    let _ = timeout(TICK, outbox.flush()).await;
}

impl Bridge {
    async fn start(inbox: &mut Inbox, outbox: &Outbox) -> Result<Self, String> {
        let Some(FromDriver::Hello(hello)) = inbox.recv().await.transpose()? else {
            return Err("this command is for Spark's plug-in; use `allot spark-submit`".into());
        };
        let (known_id, app) = (hello.app_id.clone(), Application::read(*hello).map_err(|error| error.to_string())?);
        let notices = outbox.clone();
        let client = Client::new(&app.masters, move |text| notices.warn(text));
        let app_id = match known_id {
            Some(app_id) => app_id,
            None => {
                for warning in app.warnings.iter() {
                    outbox.warn(warning);
                }
                let advise = |error: ClientError| format!("{error}{}", error.command_line_advice());
                // A driver on a worker has been accepted, and must not be lost to a restart of the master.
                let is_on_worker = std::env::var_os("ALLOT_APP_ID").is_some();
                client.reach(if is_on_worker { Duration::MAX } else { FIRST_PATIENCE }).await.map_err(advise)?;
                client.submit(app.submission.clone()).await.map_err(|error| error.to_string())?.id
            }
        };
        outbox.send(ToDriver::Started { app_id: app_id.clone() });
        Ok(Self {
            driver: client.drive(&app_id),
            first_target: app.first_target.clone(),
            exit_deadline: None,
            app,
            client,
            outbox: outbox.clone(),
            news: News::new(app_id),
            profiles: [0].into(),
            gone: BTreeMap::new(),
            disowned: None,
            tails: Vec::new(),
            has_had_executor: false,
            has_told_end: false,
        })
    }

    async fn run(mut self, mut inbox: Inbox) {
        let mut tick = Instant::now();
        let verdict = loop {
            tokio::select! {
                message = inbox.recv() => match message {
                    Some(Ok(FromDriver::End(verdict))) => break verdict,
                    Some(Ok(message)) => self.obey(message),
                    Some(Err(problem)) => self.outbox.warn(problem),
                    None => {
                        let when = if self.exit_deadline.is_some() { "after" } else { "without" };
                        let failure = Some(format!("its driver died {when} stopping its Spark context"));
                        break Verdict { failure, ..Verdict::default() };
                    }
                },
                () = sleep_until(self.exit_deadline.unwrap_or(tick)), if self.exit_deadline.is_some() => {
                    let remark = "its driver has stopped its Spark context and runs on, so Allot cannot know how it ends";
                    break Verdict { remark: Some(remark.into()), ..Verdict::default() };
                }
                response = self.driver.next(), if self.disowned.is_none() => self.hear(response).await,
                () = sleep_until(tick), if !self.gone.is_empty() => {
                    self.write_off_the_overdue();
                    tick = Instant::now() + TICK;
                }
            }
            if self.exit_deadline.is_some() {
                for index in self.news.live().collect::<Vec<_>>() {
                    if self.news.unwanted.insert(index) {
                        self.driver.stop(index);
                    }
                }
            }
            if let Some(why) = self.disowned.clone() {
                // Spark itself tells an executor that it has lost to exit.
                for index in std::mem::take(&mut self.news.unwanted) {
                    self.outbox.send(self.news.write_off(index, false));
                }
                if !self.news.has_executors() {
                    self.tell_end(why);
                }
            }
        };
        if self.disowned.is_none() {
            let _ = timeout(MASTER_PATIENCE, self.report(verdict)).await;
        }
    }

    fn obey(&mut self, message: FromDriver) {
        let index = |executor: String| executor.parse::<u32>().ok();
        match message {
            FromDriver::Targets { profiles } => {
                for profile in profiles {
                    self.profiles.insert(profile.id);
                    match self.app.target(&profile) {
                        Ok(target) if profile.id == 0 => {
                            self.first_target.count = target.count;
                            self.driver.set_target(self.first_target.clone());
                        }
                        Ok(target) => self.driver.set_target(target),
                        Err(text) => self.outbox.send(ToDriver::Hopeless { profile: profile.id, together: 0, text }),
                    }
                }
            }
            FromDriver::Closing => {
                (self.first_target.count, self.first_target.together) = (Some(0), 0);
                for &profile_id in &self.profiles {
                    self.driver.set_target(v1::ExecutorTarget { profile_id, ..self.first_target.clone() });
                }
            }
            FromDriver::Stopped => {
                self.exit_deadline = Some(Instant::now() + EXIT_PATIENCE);
                self.driver.remark("its Spark context is stopped, and its program's exit is awaited".into());
            }
            FromDriver::Together { executors } if executors != self.first_target.together => {
                self.first_target.together = executors;
                self.driver.set_target(self.first_target.clone());
            }
            FromDriver::Remark { text } if self.exit_deadline.is_none() => self.driver.remark(text),
            FromDriver::Idle { executors } => self.driver.set_idle(executors.into_iter().filter_map(index).collect()),
            FromDriver::Ready { executor } => {
                if let Some(index) = index(executor).filter(|index| !self.news.is_settled(*index)) {
                    self.news.ready.insert(index);
                    self.driver.ready(index);
                    self.has_had_executor = true;
                }
            }
            FromDriver::Stop { executor } => {
                if let Some(index) = index(executor) {
                    self.driver.stop(index);
                    self.news.unwanted.insert(index);
                }
            }
            FromDriver::Gone { executor } => match index(executor) {
                Some(index) if self.news.is_settled(index) || self.disowned.is_some() => {
                    self.outbox.send(self.news.write_off(index, false));
                }
                Some(index) => _ = self.gone.entry(index).or_insert(Instant::now() + REASON_PATIENCE),
                None => {}
            },
            FromDriver::Hello(_) | FromDriver::End(_) | FromDriver::Together { .. } | FromDriver::Remark { .. } => {}
        }
    }

    /// Its tasks are to blame only if everything else is in order.
    fn write_off_the_overdue(&mut self) {
        self.gone.retain(|index, _| !self.news.is_settled(*index));
        for (&index, _) in self.gone.iter().filter(|(_, deadline)| **deadline <= Instant::now()) {
            let counts = self.driver.was_heard_within(REASON_PATIENCE) && !self.news.out_of_touch.contains(&index);
            self.outbox.send(self.news.write_off(index, counts));
            self.driver.stop(index);
        }
        self.gone.retain(|_, deadline| *deadline > Instant::now());
        self.driver.ask();
    }

    async fn hear(&mut self, response: Result<DriveResponse, ClientError>) {
        let response = match response {
            Ok(response) => response,
            // As after a master has lost its store, which is no reason to lose the work.
            Err(error) => {
                self.outbox.warn(format!("{error}; the application goes on with the executors that it has"));
                self.disowned = Some(error.to_string());
                return;
            }
        };
        let told = self.news.take_in(&response);
        if !response.is_ending && response.exit.is_none() {
            for message in told {
                self.outbox.send(message);
            }
            return self.show_why_executors_did_not_come_up().await;
        }
        let reason = Explanation::from(response.reason.unwrap_or_default()).summary;
        self.show_why_executors_did_not_come_up().await;
        let mut text = format!("{}: {}", self.news.app_id, reason.trim_start_matches("stopping its executors: "));
        text.extend(self.tails.last().filter(|_| !self.has_had_executor).map(|tail| format!("\n{tail}")));
        self.tell_end(text);
        self.disowned = response.exit.map(|_| reason);
    }

    fn tell_end(&mut self, text: String) {
        if !std::mem::replace(&mut self.has_told_end, true) {
            self.outbox.send(ToDriver::Ended { text });
        }
    }

    async fn show_why_executors_did_not_come_up(&mut self) {
        for (index, worker) in std::mem::take(&mut self.news.stillborn).into_iter().take(TAILS_SHOWN - self.tails.len())
        {
            let (app_id, tail_bytes) = (self.news.app_id.clone(), Some(TAIL_BYTES));
            let request = v1::ReadLogsRequest { app_id, executor_index: Some(index), tail_bytes, ..Default::default() };
            if let Ok(Ok(Some(tail))) = timeout(TICK, self.client.logs(request).next(Duration::ZERO)).await {
                let text = String::from_utf8_lossy(&[tail.stdout, tail.stderr].concat()).into_owned();
                let is_frame = |line: &&str| line.trim_start().starts_with("at ") || line.contains(" INFO ");
                let lines: Vec<_> = text.lines().filter(|line| !is_frame(line)).collect();
                let lines = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n  ");
                let tail = format!("the log of executor {index} on {worker} ends with:\n  {lines}");
                self.outbox.warn(&tail);
                self.tails.push(tail);
            } else {
                // Each try may take a second, in which nothing else is heard.
                return;
            }
        }
    }

    async fn report(&mut self, Verdict { status, failure, is_killed, remark }: Verdict) {
        let exit = if is_killed { Exit::Cancelled } else { failure.map_or(Exit::Code(status), Exit::Failed) };
        self.driver.remark(remark.unwrap_or_default());
        self.driver.end(exit.into());
        let mut deadline = None;
        loop {
            let response = tokio::select! {
                response = self.driver.next() => response,
                Some(()) = async { sleep_until(deadline?).await; Some(()) } => return,
            };
            match response {
                Ok(DriveResponse { exit: None, is_ending, .. }) => {
                    deadline = deadline.or(is_ending.then(|| Instant::now() + EXECUTORS_PATIENCE));
                }
                _ => return,
            }
        }
    }
}
