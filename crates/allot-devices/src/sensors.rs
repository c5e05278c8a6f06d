//! A thread for each family of devices, which asks its driver again and again. Nobody waits for one without a limit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use allot_config::{DiscoverySettings, HealthSettings};
use allot_core::{Device, attribute};
use nvml_wrapper::Nvml;

use crate::amd::Amd;
use crate::detected::Numbering;
use crate::fpga::Fpgas;
use crate::nvidia::{Judge, Nvidia};
use crate::probe::{Detection, Load, Look, Probe};
use crate::{Check, Detected, DiscoveryError, Failure};

/// How long an event may lie with the driver.
const EVENT_PAUSE: Duration = Duration::from_millis(200);

/// News from a driver. Devices go by their lasting names.
#[derive(Debug)]
pub enum Reading {
    /// [`Sensors::detected`] has changed.
    Changed,
    /// Devices that have been checked, each with its fault if it has one.
    Checked(Vec<Check>),
    /// What was on the devices of one family, no earlier than at that time.
    Loads(Instant, BTreeMap<String, Load>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Family {
    Nvidia,
    Amd,
    Fpga,
}

impl Family {
    fn of(device: &Device) -> Self {
        match device.text(attribute::VENDOR).as_deref() {
            Some("nvidia") => Self::Nvidia,
            Some("amd") => Self::Amd,
            _ => Self::Fpga,
        }
    }

    fn driver(self) -> &'static str {
        match self {
            Self::Nvidia => "NVIDIA's driver",
            Self::Amd => "AMD's driver",
            Self::Fpga => "an FPGA's driver",
        }
    }
}

#[derive(Default)]
struct Shared {
    detection: Detection,
    /// Set while the thread does anything but wait.
    busy_since: Option<Instant>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One thread's side.
struct Sensor {
    shared: Arc<Mutex<Shared>>,
    /// Each asks for the loads. The thread ends with them.
    asks: Receiver<()>,
    interval: Duration,
    tell: Arc<dyn Fn(Reading) + Send + Sync>,
    /// Dropped after the first look.
    first: Option<mpsc::Sender<()>>,
}

impl Sensor {
    /// While something cannot be read, a device that is missing may be what it is. So it stays, as faulty.
    fn look(&mut self, probe: &mut impl Probe) {
        let Look { mut detection, mut faults } = probe.look();
        let shared = lock(&self.shared);
        for earlier in &shared.detection.devices {
            let is_replaced = |it: &Device| !it.identities().is_disjoint(&earlier.identities());
            if let Some(trouble) = detection.trouble.as_ref().filter(|_| !detection.devices.iter().any(is_replaced)) {
                faults.insert(earlier.identity(), trouble.clone().into());
                let place = shared.detection.devices.iter().take_while(|it| *it != earlier).count();
                detection.devices.insert(place.min(detection.devices.len()), earlier.clone());
            }
        }
        let checked = detection.devices.iter().map(|it| (it.clone(), faults.remove(&it.identity()))).collect();
        drop(shared);
        // Before the devices can be seen, so that none is offered ahead of its fault.
        (self.tell)(Reading::Checked(checked));
        let mut shared = lock(&self.shared);
        let has_changed = std::mem::replace(&mut shared.detection, detection) != shared.detection;
        drop(shared);
        self.read_loads(probe);
        if has_changed {
            (self.tell)(Reading::Changed);
        }
        self.first = None;
    }

    fn read_loads(&self, probe: &mut impl Probe) {
        let (at, mut loads) = (Instant::now(), probe.loads());
        for device in &lock(&self.shared).detection.devices {
            loads.entry(device.identity()).or_default();
        }
        if !loads.is_empty() {
            (self.tell)(Reading::Loads(at, loads));
        }
    }

    /// Returns whether there may be events later.
    fn read_events(&self, probe: &mut impl Probe) -> bool {
        let Some(mut faults) = probe.events().map(BTreeMap::from_iter) else { return false };
        if !faults.is_empty() {
            let stricken = |it: &Device| faults.remove(&it.identity()).map(|fault| (it.clone(), Some(fault)));
            let checked = lock(&self.shared).detection.devices.iter().filter_map(stricken).collect();
            (self.tell)(Reading::Checked(checked));
        }
        true
    }

    /// Returns true when the probe is stale, and false when nobody listens any more.
    fn serve(&mut self, probe: &mut impl Probe) -> bool {
        loop {
            self.look(probe);
            let next_look = Instant::now() + self.interval;
            let mut has_events = self.read_events(probe);
            while let Some(left) = next_look.checked_duration_since(Instant::now()) {
                lock(&self.shared).busy_since = None;
                let asked = self.asks.recv_timeout(if has_events { left.min(EVENT_PAUSE) } else { left });
                lock(&self.shared).busy_since = Some(Instant::now());
                // First, so that a card which has just killed its job is not handed to the next.
                has_events = self.read_events(probe);
                match asked {
                    Ok(()) => self.read_loads(probe),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return false,
                }
            }
            if probe.is_stale() {
                return true;
            }
        }
    }

    fn run(mut self, family: Family, root: &Path, ignored_xids: BTreeSet<u64>) {
        let mut judge = Judge::new(ignored_xids);
        while match family {
            Family::Nvidia => self.serve(&mut Nvidia::new(&Nvml::init(), root, &mut judge)),
            Family::Amd => self.serve(&mut Amd::new(root)),
            Family::Fpga => self.serve(&mut Fpgas(root.into())),
        } {}
    }
}

/// The threads, which end when this is dropped unless they hang.
pub struct Sensors {
    root: PathBuf,
    numbering: Mutex<Numbering>,
    threads: Vec<(Family, Arc<Mutex<Shared>>, SyncSender<()>)>,
}

impl Sensors {
    /// Returns when each driver has been asked once, or has taken too long. `earlier` are devices from before a
    /// restart, which stay if their driver has trouble. `tell` is called on the threads, with no lock held.
    pub fn start(
        (settings, health): (&DiscoverySettings, Option<&HealthSettings>),
        earlier: &[Device],
        tell: impl Fn(Reading) + Send + Sync + 'static,
    ) -> Result<Self, DiscoveryError> {
        let (tell, (first, all_looked)) = (Arc::new(tell), mpsc::channel());
        let mut sensors = Self { root: settings.device_root.clone(), numbering: Mutex::default(), threads: Vec::new() };
        for family in [Family::Nvidia, Family::Amd, Family::Fpga].into_iter().filter(|_| settings.detect) {
            let detection = Detection {
                devices: earlier.iter().filter(|device| Family::of(device) == family).cloned().collect(),
                warnings: vec![format!("{} has not answered, so its devices are not offered yet", family.driver())],
                trouble: Some(String::new()),
                ..Detection::default()
            };
            let shared = Arc::new(Mutex::new(Shared { detection, busy_since: Some(Instant::now()) }));
            let ((ask, asks), root) = (mpsc::sync_channel(1), sensors.root.clone());
            let (interval, ignored_xids) =
                health.map_or((settings.script_timeout, BTreeSet::new()), |it| (it.interval, it.ignored_xids.clone()));
            let sensor =
                Sensor { shared: shared.clone(), asks, interval, tell: tell.clone(), first: Some(first.clone()) };
            let started = std::thread::Builder::new()
                .name("sensor".into())
                .spawn(move || sensor.run(family, &root, ignored_xids));
            started.map_err(|error| {
                DiscoveryError::new(
                    Failure::NoThread,
                    format!("cannot start a thread to find devices: {error}; raise the limit on processes"),
                )
            })?;
            sensors.threads.push((family, shared, ask));
        }
        drop(first);
        let _ = all_looked
            .recv_timeout(health.map_or(settings.script_timeout, |it| it.timeout.min(settings.script_timeout)));
        Ok(sensors)
    }

    /// What the drivers offered when they were last asked.
    pub fn detected(&self) -> Detected {
        let of = |family| self.threads.iter().find(|it| it.0 == family).map(|it| lock(&it.1).detection.clone());
        let [nvidia, amd, fpga] = [Family::Nvidia, Family::Amd, Family::Fpga].map(|it| of(it).unwrap_or_default());
        Detected::new(&self.root, nvidia, amd, fpga, &mut lock(&self.numbering))
    }

    /// Asks for a [`Reading::Loads`] from each driver, without waiting.
    pub fn ask_for_loads(&self) {
        for (_, _, ask) in &self.threads {
            let _ = ask.try_send(());
        }
    }

    /// The devices of the drivers that have kept a call for longer than this, each with that as its fault.
    pub fn unanswered(&self, limit: Duration) -> Vec<Check> {
        let of_thread = |(family, shared, _): &(Family, Arc<Mutex<Shared>>, _)| {
            let (shared, fault) = (lock(shared), format!("{} has not answered for {limit:?}", family.driver()));
            let is_stuck = shared.busy_since.is_some_and(|since| since.elapsed() > limit);
            shared
                .detection
                .devices
                .iter()
                .filter(|_| is_stuck)
                .map(|it| (it.clone(), Some(fault.clone().into())))
                .collect::<Vec<_>>()
        };
        self.threads.iter().flat_map(of_thread).collect()
    }
}
