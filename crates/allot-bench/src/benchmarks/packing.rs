//! How much of a cluster's GPUs placement gives out when requests come until it is full and nothing ends. The method is
//! that of Weng et al., "Beware of Fragmentation", USENIX ATC 2023.

mod made_up;

use std::path::Path;

use allot_config::Settings;
use allot_core::{
    Amount, AppId, AppState, Attribute, Cluster, Demand, Device, Event, Inventory, Mib, Moment, Registration, Request,
    Resource, ResourceName, Share, User,
};
use fastrand::Rng;
use serde::Deserialize;

use crate::{Options, report, traces};

const SEEDS: usize = 10;
const DEMAND_PERCENT: u64 = 130;
/// Each list of Alibaba's trace, with the score that the paper gives for its own policy.
const LISTS: [(&str, f64); 5] =
    [("default", 95.39), ("gpushare100", 86.90), ("multigpu50", 97.18), ("cpu250", 93.41), ("gpuspec33", 94.55)];

/// Allot's "core" stands for a thousandth of one here, so that nothing is rounded.
#[derive(Clone, Deserialize)]
struct Node {
    cpu_milli: u32,
    memory_mib: u32,
    gpu: u32,
    model: String,
}

#[derive(Clone, Deserialize)]
struct Pod {
    cpu_milli: u32,
    memory_mib: u32,
    num_gpu: u64,
    gpu_milli: u64,
    /// The models that it accepts, with `|` between them. Empty for any.
    #[serde(default)]
    gpu_spec: String,
}

impl Node {
    fn inventory(&self) -> Inventory {
        let card = |index: u32| Device {
            address: index.into(),
            attributes: [("model".into(), Attribute::Text(self.model.as_str().into()))].into_iter().collect(),
        };
        let resources = [(ResourceName::gpu(), Resource::Devices((0..self.gpu).map(card).collect()))].into();
        Inventory { cores: self.cpu_milli, memory: Mib(self.memory_mib), resources, ..Inventory::default() }
    }
}

impl Pod {
    fn demand_milli(&self) -> u64 {
        self.num_gpu * self.gpu_milli
    }

    fn request(&self) -> anyhow::Result<Request> {
        let mut request = Request { cores: self.cpu_milli.max(1), memory: Mib(self.memory_mib), ..Request::default() };
        let share =
            Share::from_units(Share::WHOLE.units() / 1000 * self.gpu_milli).filter(|share| *share < Share::WHOLE);
        if self.num_gpu > 0 {
            request.resources.insert(ResourceName::gpu(), share.map_or(Amount::Whole(self.num_gpu), Amount::Share));
        }
        if !self.gpu_spec.is_empty() {
            request.criteria.constraints.insert(format!("gpu.model={}", self.gpu_spec).parse()?);
        }
        Ok(request)
    }
}

/// The pods in a random order, with more drawn at random or the last left out until they ask for the demand.
fn offered<'a>(pods: &'a [Pod], capacity_milli: u64, rng: &mut Rng) -> Vec<&'a Pod> {
    let mut shuffled: Vec<_> = pods.iter().collect();
    rng.shuffle(&mut shuffled);
    let mut demand = 0;
    let endless = shuffled.into_iter().chain(std::iter::repeat_with(|| &pods[rng.usize(..pods.len())]));
    let is_wanted = |pod: &&Pod| {
        demand += pod.demand_milli();
        demand * 100 <= capacity_milli * DEMAND_PERCENT
    };
    endless.take_while(is_wanted).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Placement {
    ForTheMix,
    BestFit,
}

/// The percentage of the GPUs that is given out in the end.
fn score(nodes: &[Node], pods: &[Pod], placement: Placement, seed: u64) -> anyhow::Result<f64> {
    let (mut cluster, now) = (Cluster::new(Settings::default().policy()?), Moment::default());
    for (number, node) in nodes.iter().enumerate() {
        let host = format!("node-{number:04}");
        let registration =
            Registration { worker: host.parse()?, host, inventory: node.inventory(), executors: Vec::new() };
        cluster.apply(now, Event::Registered(registration));
    }
    let (capacity_milli, mut placed_milli) = (nodes.iter().map(|node| u64::from(node.gpu) * 1000).sum(), 0);
    for (number, pod) in (0..).zip(offered(pods, capacity_milli, &mut Rng::with_seed(seed))) {
        let (id, mut request) = (AppId::new(number, "pod"), pod.request()?);
        if placement == Placement::BestFit {
            // The mix leaves out requests that name a host, and without a mix placement is best fit.
            request.criteria.constraints.insert("host!=none".parse()?);
        }
        if cluster.submit(now, id.clone(), Demand::command(request).into()).is_ok() {
            cluster.schedule(now, usize::MAX);
        }
        match cluster.application(number).map(|app| app.state) {
            Some(AppState::Running) => placed_milli += pod.demand_milli(),
            _ => cluster.apply(now, Event::Kill { app: id, by: User::default() }),
        }
        cluster.take_outcome();
    }
    Ok(100.0 * placed_milli as f64 / capacity_milli as f64)
}

fn compare(options: &Options, name: &str, nodes: &[Node], pods: &[Pod]) -> anyhow::Result<f64> {
    let seeds = options.size(SEEDS) as u64;
    let mean = |placement| {
        anyhow::Ok(
            (0..seeds).map(|seed| score(nodes, pods, placement, seed)).sum::<anyhow::Result<f64>>()? / seeds as f64,
        )
    };
    let (ours, best_fit) = std::thread::scope(|scope| {
        let best_fit = scope.spawn(|| mean(Placement::BestFit));
        (mean(Placement::ForTheMix), best_fit.join().expect("it does not panic"))
    });
    let (ours, best_fit) = (ours?, best_fit?);
    report::figure(&format!("{name}, % of GPUs given out"), format_args!("{ours:.2}; with best fit {best_fit:.2}"));
    Ok(ours)
}

fn on_the_public_trace(options: &Options, folder: &Path) -> anyhow::Result<()> {
    let nodes = traces::read(folder, "openb_node_list_gpu_node.csv")?;
    for (list, published) in LISTS {
        let ours = compare(options, list, &nodes, &traces::read(folder, &format!("openb_pod_list_{list}.csv"))?)?;
        report::figure(
            &format!("  above the {published:.2} published for FGD"),
            format_args!("{:+.2}", ours - published),
        );
    }
    Ok(())
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    match &options.traces {
        Some(folder) => on_the_public_trace(options, folder)?,
        None => println!("SKIPPED: the public trace, since --traces was not given"),
    }
    for (name, nodes, pods) in made_up::mixes(options.size(400).max(20)) {
        compare(options, name, &nodes, &pods)?;
    }
    Ok(())
}
