//! A job as it was submitted: its stages, and the order among them.

use crate::resources::ResourceProfile;
use crate::text::quoted;
use crate::workload::{MAX_GANG, TaskSet};

/// Tasks that run the same command with the same needs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stage {
    /// Unique in its job. It may be empty if there is no other stage.
    pub name: String,
    pub tasks: TaskSet,
    /// What they need.
    pub profile: ResourceProfile,
    /// The stages whose tasks must all have succeeded first.
    pub after: Vec<String>,
    /// How often a task that fails is run again.
    pub retries: u32,
    /// The most tasks at one time.
    pub max_running: Option<u32>,
    /// The most executors at one time.
    pub max_executors: Option<u32>,
    /// The most cores at one time.
    pub max_cores: Option<u32>,
    /// The bytes of text that go with a task at most, which limits how many are granted at once.
    pub entry_bytes: u32,
    /// If above 0, its one task is a gang of this many members.
    pub gang_size: u32,
    /// How many ports each task gets.
    pub ports: u8,
}

/// Stages that are known to be in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub(super) stages: Vec<Stage>,
    /// For each stage, those that it follows.
    after: Vec<Vec<usize>>,
    /// Every stage, behind all that it follows.
    pub(super) order: Vec<usize>,
    stop_after: Option<u64>,
}

/// Stages that could never all run. The message names them and the way out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct JobError(String);

const MAX_STAGES: usize = 1000;
const MAX_NAME_BYTES: usize = 100;

impl Stage {
    /// The text, with the stage's name in front if it has one.
    pub fn about(&self, text: impl std::fmt::Display) -> String {
        if self.name.is_empty() { text.to_string() } else { format!("stage {}: {text}", self.name) }
    }

    fn check(&self, is_alone: bool) -> Result<(), String> {
        let name = &self.name;
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) || (name.trim().is_empty() && !is_alone) {
            let name = quoted(name);
            return Err(format!("{name} cannot name a stage; write 1 to {MAX_NAME_BYTES} bytes on one line"));
        }
        if self.gang_size > MAX_GANG {
            return Err(self.about(format!("a gang has from 1 to {MAX_GANG} members")));
        } else if self.gang_size > 0 && self.tasks.len() > 1 {
            return Err(self.about("a gang is one task; leave out either the gang or the tasks"));
        }
        let cores = self.profile.smallest_executor().cores;
        match (self.max_running, self.max_executors, self.max_cores) {
            (Some(0), _, _) => Err(self.about("the limit on running tasks is 0, so none could run; raise it")),
            (_, Some(0), _) => Err(self.about("the limit on executors is 0, so no task could run; raise it")),
            (_, _, Some(cap)) if cap < cores => {
                Err(self.about(format!("spark.cores.max is {cap}, less than the {cores} of one executor; raise it")))
            }
            _ => Ok(()),
        }
    }
}

impl Job {
    /// Checks the stages. The job stops once `stop_after` tasks have failed for good.
    pub fn new(stages: Vec<Stage>, stop_after: Option<u64>) -> Result<Self, JobError> {
        if !(1..=MAX_STAGES).contains(&stages.len()) {
            return Err(JobError(format!("the job has {} stages; give it from 1 to {MAX_STAGES}", stages.len())));
        }
        if stop_after == Some(0) {
            return Err(JobError("a job cannot stop after 0 failures; give 1 to stop at the first".into()));
        }
        let position = |name: &String| stages.iter().position(|stage| stage.name == *name);
        let mut after = Vec::new();
        for (index, stage) in stages.iter().enumerate() {
            stage.check(stages.len() == 1).map_err(JobError)?;
            if position(&stage.name) != Some(index) {
                return Err(JobError(format!("two stages are named {}; rename one", quoted(&stage.name))));
            }
            let unknown = |name: &String| {
                let names: Vec<_> = stages.iter().take(20).map(|stage| stage.name.as_str()).collect();
                let (name, names) = (quoted(name), names.join(", "));
                JobError(stage.about(format!("it follows {name}, which is no stage; the stages are: {names}")))
            };
            let mut earlier = stage
                .after
                .iter()
                .map(|name| position(name).ok_or_else(|| unknown(name)))
                .collect::<Result<Vec<_>, _>>()?;
            earlier.sort_unstable();
            earlier.dedup();
            after.push(earlier);
        }
        let order = in_order(&after).map_err(|cycle| {
            let names: Vec<_> = cycle.iter().map(|stage| stages[*stage].name.as_str()).collect();
            JobError(format!("the stages wait for each other: {}; take one out of `after`", names.join(" follows ")))
        })?;
        Ok(Self { stages, after, order, stop_after })
    }

    /// The stages, as they were given.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// After how many failed tasks it stops.
    pub fn stop_after(&self) -> Option<u64> {
        self.stop_after
    }

    /// The stages that this one follows.
    pub(crate) fn before(&self, stage: usize) -> &[usize] {
        &self.after[stage]
    }
}

/// The stages in an order in which they can run, or else a cycle, which ends where it begins.
fn in_order(after: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let (mut order, mut is_placed) = (Vec::new(), vec![false; after.len()]);
    for start in 0..after.len() {
        let mut path = vec![start];
        while let Some(&stage) = path.last().filter(|stage| !is_placed[**stage]) {
            match after[stage].iter().find(|earlier| !is_placed[**earlier]) {
                Some(earlier) if path.contains(earlier) => {
                    return Err(path.iter().skip_while(|it| *it != earlier).chain([earlier]).copied().collect());
                }
                Some(earlier) => path.push(*earlier),
                None => {
                    is_placed[stage] = true;
                    order.extend(path.pop());
                }
            }
        }
    }
    Ok(order)
}
