//! Everything in one history, and its loop: time passes, a fault may strike, one party takes a step, the judge looks.

use std::collections::BTreeMap;
use std::fmt::Arguments;

use allot_config::{MasterSettings, Role, Settings, Sources};
use allot_master::simulation::SharedArchive;
use fastrand::Rng;

use crate::bad_machine::{Defect, Trial};
use crate::flood::Flood;
use crate::judge::Judge;
use crate::machine::{GPUS, Machine};
use crate::masters::Master;
use crate::network::Connection;
use crate::reclaim::{Phase, Reclaim};
use crate::stores::{Fate, Shared};
use crate::users::Users;
use crate::workers::Worker;

/// In milliseconds, like every time here.
pub(crate) const WORKER_TIMEOUT: u64 = 1000;
/// Work is submitted and faults strike until then.
pub(crate) const STORM: u64 = 10_000;
/// By then the last fault is over.
pub(crate) const CALM: u64 = STORM + 3 * WORKER_TIMEOUT;
/// Far beyond the longest pause that the scheduler makes.
const LONGEST_CALM: u64 = 3_600_000;

/// How often each thing happened.
pub(crate) type Tally = BTreeMap<&'static str, u64>;
/// The promise that was broken.
pub(crate) type Verdict<T = ()> = Result<T, String>;

/// Gets a master, a worker, and the time until which the fault is to last.
type Fault = fn(&mut World, usize, usize, u64);

pub(crate) const FAULTS: &[(&str, Fault)] = &[
    ("master crashes", |world, master, _, until| world.crash_master(master, until)),
    ("master pauses", |world, master, _, until| world.masters[master].paused_until = until),
    ("masters cut off from workers", |world, master, _, until| world.masters[master].cut_off_until = until),
    ("masters cut off from etcd", |world, master, _, until| world.masters[master].no_store_until = until),
    ("store outages", |world, _, _, until| world.masters.iter_mut().for_each(|it| it.no_store_until = until)),
    ("failed writes", |world, master, _, _| world.doom_write(master, false)),
    ("crashes within a commit", |world, master, _, _| world.doom_write(master, true)),
    ("worker crashes", |world, _, worker, until| world.crash_worker(worker, until)),
    ("workers stopped", |world, _, worker, until| world.stop_worker(worker, until)),
    ("bad machines", |world, _, worker, until| {
        world.machines[worker].defect = Some((Defect::any(&mut world.rng), until))
    }),
    ("worker pauses", |world, _, worker, until| world.workers[worker].paused_until = until),
    ("workers cut off", |world, _, worker, until| world.workers[worker].cut_off_until = until),
    ("full disks on workers", |world, _, worker, until| world.workers[worker].disk_full_until = until),
    ("cards failed", |world, _, worker, until| {
        world.machines[worker].faulty_until[world.rng.usize(..GPUS as usize)] = until
    }),
    ("reboots", |world, _, worker, until| world.reboot(worker, until)),
    ("executors killed", |world, _, worker, _| world.machines[worker].kill_executor(&mut world.rng, &mut world.judge)),
    ("slot processes killed", |world, _, worker, _| {
        world.machines[worker].kill_slot_process(&mut world.rng, &mut world.judge)
    }),
    ("connections reset", |world, _, _, _| world.disturb(|connection, _| connection.reset())),
    ("connections stalled", |world, _, _, until| world.disturb(|connection, _| connection.stalled_until = until)),
    ("messages repeated", |world, _, _, _| world.disturb(|connection, rng| connection.repeats += rng.u32(1..10))),
    ("machines scrapped", |world, _, worker, _| world.scrap(worker)),
];

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) now: u64,
    pub(crate) settings: MasterSettings,
    pub(crate) archive: SharedArchive,
    pub(crate) store: Shared,
    pub(crate) masters: Vec<Master>,
    pub(crate) connections: BTreeMap<u64, Connection>,
    pub(crate) workers: Vec<Worker>,
    pub(crate) machines: Vec<Machine>,
    pub(crate) users: Users,
    pub(crate) reclaim: Reclaim,
    pub(crate) flood: Flood,
    pub(crate) trial: Trial,
    pub(crate) judge: Judge,
    pub(crate) tally: Tally,
    traces: bool,
}

impl World {
    pub(crate) fn new(seed: u64, traces: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let conf = [
            format!("spark.worker.timeout={WORKER_TIMEOUT}ms"),
            format!("spark.allot.master.outageGrace={}s", rng.u32(0..3)),
            "spark.allot.master.driverTimeout=3s".into(),
            "spark.allot.scheduler.decommissionTimeout=300ms".into(),
            format!("spark.allot.scheduler.minRunTime={}ms", [0, 200, 1000][rng.usize(..3)]),
            format!("spark.allot.scheduler.usageHalfLife={}", ["0s", "5s", "7d"][rng.usize(..3)]),
            format!("spark.allot.scheduler.reserveAfter={}ms", [0, 300, 2000][rng.usize(..3)]),
            format!("spark.allot.scheduler.mode={}", if rng.u32(..4) == 0 { "FIFO" } else { "FAIR" }),
            format!("spark.allot.scheduler.weights=bo={}", rng.u32(1..4)),
            match rng.u32(..4) {
                0 => format!("spark.allot.scheduler.maxDevicesPerUser={}", GPUS + 1),
                _ => "spark.allot.master.maxWaitingPerUser=1000".into(),
            },
        ];
        let settings = Settings::load(&Sources::new(&[Role::Master]).conf(&conf));
        let settings = settings.and_then(|it| it.master(|_| Default::default())).expect("the settings are valid");
        let (masters, workers) = (rng.usize(1..=3), rng.usize(1..=4));
        Self {
            now: 0,
            archive: SharedArchive::new(&settings),
            settings,
            store: Shared::new(masters),
            masters: (0..masters).map(|_| Master::default()).collect(),
            connections: BTreeMap::new(),
            workers: (0..workers).map(|_| Worker::default()).collect(),
            machines: (0..workers).map(Machine::new).collect(),
            users: Users::new(&mut rng, workers),
            reclaim: Reclaim::default(),
            flood: Flood::default(),
            trial: Trial::default(),
            judge: Judge::default(),
            tally: Tally::new(),
            traces,
            rng,
        }
    }

    pub(crate) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub(crate) fn trace(&self, what: Arguments<'_>) {
        if self.traces {
            println!("{:>7} {what}", self.now);
        }
    }

    fn doom_write(&mut self, master: usize, crashes: bool) {
        let fate = [Fate::Lost, Fate::Applied, Fate::Late][self.rng.usize(..3)];
        self.store.doom(master, self.rng.u32(0..4), fate, crashes);
    }

    fn disturb(&mut self, change: impl FnOnce(&mut Connection, &mut Rng)) {
        if let Some(id) = self.rng.choice(self.connections.keys().copied()) {
            change(self.connections.get_mut(&id).expect("it was just chosen"), &mut self.rng);
        }
    }

    /// The first machine stays, so that all work can end.
    fn scrap(&mut self, worker: usize) {
        if worker > 0 && self.rng.u32(0..4) == 0 {
            self.reboot(worker, u64::MAX);
        }
    }

    fn strike(&mut self, kinds: &[usize]) {
        let (name, fault) = FAULTS[kinds[self.rng.usize(..kinds.len())]];
        let any = self.rng.usize(..self.masters.len());
        let master = self.judge.leader.filter(|_| self.rng.bool()).unwrap_or(any);
        let longest = [50, 500, 3 * WORKER_TIMEOUT][self.rng.usize(..3)];
        let (worker, until) = (self.rng.usize(..self.workers.len()), self.now + self.rng.u64(..longest));
        self.trace(format_args!("FAULT {name}: master {master}, worker {worker}, until {until}"));
        self.count(name);
        fault(self, master, worker, until);
    }

    /// Returns whether anything happened.
    fn step(&mut self) -> Verdict<bool> {
        let worker = self.rng.usize(..self.workers.len());
        match self.rng.u32(..10) {
            0..3 => {
                let any = self.rng.usize(..self.masters.len());
                let master = self.judge.leader.filter(|_| self.rng.bool()).unwrap_or(any);
                self.step_master(master)
            }
            3..6 => self.step_worker(worker),
            _ => self.machines[worker].step(self.now, &mut self.rng, &mut self.judge),
        }
    }

    pub(crate) fn run(mut self) -> Verdict<Tally> {
        // Each history has only some kinds of fault, so that the mild ones are not always drowned by the others.
        let first = self.rng.usize(..FAULTS.len());
        let kinds: Vec<_> = (0..FAULTS.len()).filter(|kind| *kind == first || self.rng.bool()).collect();
        let (steps_per_fault, mut idle_steps) = (self.rng.u32(30..300), 0);
        loop {
            // Once it is calm, time runs faster while nothing happens.
            self.now += self.rng.u64(..5)
                + if self.now > CALM
                    && idle_steps > 200
                    && !self.reclaim.is_under_way()
                    && !matches!(self.flood, Flood::Pressing(..))
                    && !matches!(self.trial, Trial::Running(_))
                {
                    idle_steps
                } else {
                    0
                };
            let is_fault = self.now < STORM && self.rng.u32(..steps_per_fault) == 0;
            if is_fault {
                self.strike(&kinds);
            }
            let verdict =
                self.watch_reclaim().and_then(|()| self.press()).and_then(|()| self.step()).and_then(|happened| {
                    match happened || is_fault {
                        true => self.check_devices().map(|()| 0),
                        false => Ok(idle_steps + 1),
                    }
                });
            idle_steps = verdict.map_err(|problem| format!("at {} ms, {problem}", self.now))?;
            if idle_steps == 0 {
                self.count("steps");
            } else if self.now > STORM && idle_steps % 50 == 0 {
                match self.check_all_has_ended() {
                    Ok(()) => match self.flood {
                        Flood::NotYet if self.now > CALM => match self.reclaim.phase {
                            Phase::NotYet => self.begin_reclaim(),
                            _ => self.begin_flood(),
                        },
                        Flood::Gone => {
                            let goes_on = self.advance_trial()?;
                            if !goes_on {
                                break;
                            }
                        }
                        _ => {}
                    },
                    Err(problem) if self.now > STORM + LONGEST_CALM => {
                        return Err(format!("long after the last fault, {problem}"));
                    }
                    Err(_) => {}
                }
            }
        }
        self.tally.extend(self.store.tally().into_iter().chain(self.judge.tally()));
        Ok(self.tally)
    }
}
