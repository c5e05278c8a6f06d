//! A pretend executor of a job, which obeys orders as the real one does and runs each task until it is told to end it.

use std::collections::BTreeMap;

use allot_core::*;

pub(crate) struct FakeExecutor {
    pub(crate) worker: WorkerId,
    pub(crate) grant: Grant,
    pub(crate) stage: usize,
    pub(crate) running: BTreeMap<u32, (Attempt, Grant)>,
    /// Its file of results, at one byte each.
    pub(crate) results: Vec<TaskReport>,
    pub(crate) is_told_to_stop: bool,
    pub(crate) exit: Option<Exit>,
    slots: u32,
    heard: u64,
    backlog: BTreeMap<(bool, u32), Attempt>,
}

impl FakeExecutor {
    pub(crate) fn new(executor: &Executor) -> Self {
        Self {
            worker: executor.worker.clone(),
            grant: executor.grant.clone(),
            stage: 0,
            running: BTreeMap::new(),
            results: Vec::new(),
            is_told_to_stop: false,
            exit: None,
            slots: 0,
            heard: 0,
            backlog: BTreeMap::new(),
        }
    }

    pub(crate) fn hear(&mut self, job: &Job, assignment: &Assignment) {
        for order in assignment.orders.iter().skip((self.heard - assignment.heard) as usize) {
            self.heard += 1;
            let mut news = TaskReport { heard: self.heard, ..TaskReport::default() };
            match order {
                Order::Begin(stage) => {
                    assert!(self.running.is_empty() && self.backlog.is_empty());
                    self.stage = *stage;
                }
                Order::Keep(slots) => {
                    assert!(self.running.len() <= *slots as usize);
                    let running = self.running.values().map(|(_, grant)| grant);
                    let kept =
                        job.stages()[self.stage].profile.shrink((&self.grant, &Inventory::default()), running, *slots);
                    assert!(self.grant.includes(&kept));
                    (self.slots, self.grant, news.kept) = (*slots, kept.clone(), Some(kept));
                }
                Order::Run(tasks, past) => {
                    self.backlog.extend(tasks.iter().map(|it| ((past.avoid.places.is_empty(), it), past.clone())))
                }
                Order::Preempt(_) | Order::Kill(_) => unreachable!("only the simulator stops single tasks"),
                Order::Recall(tasks) => {
                    news.returned =
                        self.backlog.keys().map(|(_, task)| *task).filter(|task| tasks.contains(*task)).collect();
                    self.backlog.retain(|(_, task), _| !tasks.contains(*task));
                }
            }
            self.record(job, news);
        }
    }

    pub(crate) fn end_task(&mut self, job: &Job, task: u32, succeeds: bool) {
        let (_, grant) = self.running.remove(&task).unwrap();
        let mut news = TaskReport::default();
        match succeeds {
            true => news.finished.insert(task),
            false => news.failures.push(TaskFailure::new(task, Exit::Code(1), grant)),
        }
        self.record(job, news);
    }

    pub(crate) fn end(&mut self, exit: Exit) {
        self.running.clear();
        self.exit.get_or_insert(exit);
    }

    fn record(&mut self, job: &Job, mut news: TaskReport) {
        let mut pool = TaskPool::new(&self.grant).beside(self.running.values().map(|(_, grant)| grant));
        while self.running.len() < self.slots as usize
            && let Some(((_, task), past)) = self.backlog.pop_first()
        {
            let avoid = past.avoid.places.get(&self.worker).cloned().unwrap_or_default();
            let amounts = &job.stages()[self.stage].profile.task().resources;
            let grant = pool.acquire_preferring(amounts, |name, at| avoid.contains(&(name.clone(), at.clone())));
            let grant = grant.expect("every slot has addresses");
            assert!(
                grant.devices().all(|(name, at, _)| !avoid.contains(&(name.clone(), at.clone()))),
                "a retry is where it failed"
            );
            news.started.insert(task, grant.clone());
            assert!(self.running.insert(task, (past, grant)).is_none());
        }
        let at = self.results.len() as u64;
        self.results.push(TaskReport { bytes: at..at + 1, ..news });
    }
}
