//! Copies files from the private copies of an application's snapshot to this machine.

mod writer;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use allot_proto::v1::{self, Application};
use allot_snapshot::shown;

use self::writer::Writer;
use crate::{Client, ClientError, never_started, reason};

/// What to copy, and where to.
#[derive(Debug, Clone)]
pub struct Download {
    /// The application's id, the number at its end, or its name.
    pub app_id: String,
    /// From the top of the snapshot. If empty, all of it.
    pub path: PathBuf,
    /// As for `cp -r`: a directory to copy it into, or else the name that it gets.
    pub destination: PathBuf,
    /// For a command or a gang: from the workers of this attempt, and not of the latest.
    pub attempt: Option<u32>,
}

/// By worker, an application and an executor of it that has run there.
type Sources = BTreeMap<String, (String, u32)>;

fn add_sources(sources: &mut Sources, app: &Application, attempt: Option<u32>) {
    let has_copy =
        |executor: &&v1::Executor| !never_started(executor) && executor.state() != v1::ExecutorState::Launching;
    let started: Vec<_> = app.executors.iter().filter(has_copy).collect();
    let members = |attempt: &v1::Attempt| attempt.first_executor..attempt.first_executor + app.gang_size.max(1);
    let mut attempts = app.attempts.iter().filter(|it| attempt.is_none_or(|number| number == it.number)).map(members);
    let chosen = attempts.rfind(|members| started.iter().any(|executor| members.contains(&executor.index)));
    for executor in started {
        if app.attempts.is_empty() || chosen.as_ref().is_some_and(|members| members.contains(&executor.index)) {
            sources.insert(executor.worker_id.clone(), (app.id.clone(), executor.index));
        }
    }
}

impl Download {
    fn check(&self, app: &Application) -> Result<(), String> {
        let id = &app.id;
        if app.snapshot.is_none() {
            Err(format!("{id} was not submitted with --snapshot, so its files are where it wrote them"))
        } else if !self.path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            Err(format!("{} is not within the snapshot; give a path from its top, as in {id}:out", shown(&self.path)))
        } else if self.attempt.is_some() && app.job.is_some() {
            Err(format!("{id} is a job, whose files come from all its workers; leave --attempt out"))
        } else if self.attempt.is_some_and(|number| app.attempts.iter().all(|attempt| attempt.number != number)) {
            Err(format!("{id} has no such attempt; `allot show {id} --json` lists them"))
        } else {
            Ok(())
        }
    }

    fn target(&self) -> PathBuf {
        let is_into = self.destination.is_dir() || self.destination.as_os_str().as_bytes().ends_with(b"/");
        self.path
            .file_name()
            .filter(|_| is_into)
            .map_or_else(|| self.destination.clone(), |name| self.destination.join(name))
    }
}

impl Client {
    async fn find_sources(
        &self,
        sources: &mut Sources,
        app: &Application,
        attempt: Option<u32>,
    ) -> Result<(), ClientError> {
        add_sources(sources, app, attempt);
        for stage in app.stages().iter().filter(|stage| !stage.gang_app_id.is_empty()) {
            add_sources(sources, &self.application(&stage.gang_app_id).await?, None);
        }
        Ok(())
    }

    async fn read_files(&self, source: (String, u32), path: &Path, writer: &mut Writer) -> Result<(), ClientError> {
        let request = v1::ReadFilesRequest {
            app_id: source.0,
            executor_index: source.1,
            path: path.as_os_str().as_bytes().into(),
        };
        let request = &request;
        let mut responses = self.query(|mut stub| async move { stub.read_files(request.clone()).await }).await?;
        let unwritable = |error: std::io::Error| ClientError::BadRequest(error.to_string());
        while let Some(response) = responses.message().await? {
            writer.left_out.extend(response.left_out);
            response.pieces.into_iter().try_for_each(|piece| writer.write(piece)).map_err(unwritable)?;
        }
        writer.end_file().map_err(unwritable)
    }

    /// Copies what is at a path in an application's copy of its snapshot, from every worker that has a part of it. Of a
    /// file that several have, the newest is kept. Returns warnings.
    pub async fn download(&self, download: &Download) -> Result<Vec<String>, ClientError> {
        let app = self.application(&download.app_id).await?;
        download.check(&app).map_err(ClientError::BadRequest)?;
        let mut sources = Sources::new();
        for id in &app.resumed_app_ids {
            match self.application(id).await {
                Ok(earlier) => self.find_sources(&mut sources, &earlier, None).await?,
                Err(error) if error.is_transient() => return Err(error),
                // The history has dropped it, long after its workers have dropped their copies.
                Err(_) => {}
            }
        }
        self.find_sources(&mut sources, &app, download.attempt).await?;
        if sources.is_empty() {
            return Err(ClientError::Refused(format!("{} has not started anywhere: {}", app.id, reason(&app).summary)));
        }
        let (mut writer, mut failures) = (Writer::new(download.target()), Vec::new());
        for (worker, source) in sources {
            match self.read_files(source, &download.path, &mut writer).await {
                Ok(()) => {}
                Err(error @ (ClientError::BadRequest(_) | ClientError::Denied(_))) => return Err(error),
                Err(error) => failures.push(format!("from worker {worker}: {error}")),
            }
            writer.discard_unfinished_file();
        }
        let has_found_something = writer.has_found_something();
        let mut warnings = writer.finish().map_err(|error| ClientError::BadRequest(error.to_string()))?;
        if app.attempts.is_empty() && app.executors.first().is_some_and(|first| first.index > 0) {
            warnings.push(format!("only the workers of its latest {} executors were asked", app.executors.len()));
        }
        match (failures.first(), has_found_something) {
            (Some(first), _) => {
                let more =
                    if failures.len() > 1 { format!(" (and from {} more)", failures.len() - 1) } else { String::new() };
                Err(ClientError::Failed(format!("cannot copy all of it {first}{more}")))
            }
            (None, true) => Ok(warnings),
            (None, false) => Err(ClientError::BadRequest(format!(
                "{} has no {}; paths begin at the top of the snapshot",
                app.id,
                shown(&download.path)
            ))),
        }
    }
}
