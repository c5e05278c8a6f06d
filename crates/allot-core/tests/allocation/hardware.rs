//! Placement among devices that have attributes, judged against searches that try everything.

use std::collections::BTreeMap;

use allot_core::*;
use proptest::prelude::*;

use crate::sim::{Sim, gpus, inventory};

#[derive(Debug, Clone, Default)]
struct Card {
    gib: u32,
    /// A bit for each card that it says it has a link to.
    links: u8,
    switch: Option<u8>,
}

fn machine(cards: &[Card]) -> Inventory {
    let device = |(index, card): (u32, &Card)| {
        let linked: Vec<_> = (0..8).filter(|peer| card.links >> peer & 1 == 1).map(|peer| peer.to_string()).collect();
        let attributes = [
            (attribute::MEMORY_MIB, Some(Attribute::Integer(i64::from(card.gib) << 10))),
            (attribute::LINKED, Some(Attribute::Text(linked.join(",").into()))),
            (attribute::PCI_SWITCH, card.switch.map(|it| Attribute::Integer(it.into()))),
            (attribute::NUMA_NODE, card.switch.map(|it| Attribute::Integer(i64::from(it) / 2))),
        ];
        let attributes = attributes.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
        Device { address: index.into(), attributes }
    };
    let devices = Resource::Devices((0..).zip(cards).map(device).collect());
    Inventory { resources: [(ResourceName::gpu(), devices)].into(), ..inventory(64, 0) }
}

fn link(cards: &[Card], a: usize, b: usize) -> Link {
    match cards[a].switch.zip(cards[b].switch) {
        _ if (cards[a].links >> b | cards[b].links >> a) & 1 == 1 => Link::Direct,
        Some((a, b)) if a == b => Link::Switch,
        Some((a, b)) if a / 2 == b / 2 => Link::Numa,
        _ => Link::Any,
    }
}

fn worst(cards: &[Card], set: &[usize]) -> Link {
    let pairs = set.iter().flat_map(|a| set.iter().filter(move |b| a < *b).map(move |b| link(cards, *a, *b)));
    pairs.max().unwrap_or(Link::Direct)
}

fn positions(grant: &Grant) -> Vec<usize> {
    grant.devices().map(|(_, address, _)| address.as_str().parse().unwrap()).collect()
}

fn any_cards() -> impl Strategy<Value = Vec<Card>> {
    let links = prop_oneof![Just(0), (0..8_u8).prop_map(|peer| 1_u8 << peer), any::<u8>()];
    let card = (prop_oneof![Just(40), Just(80)], links, prop::option::of(0..4_u8));
    prop::collection::vec(card.prop_map(|(gib, links, switch)| Card { gib, links, switch }), 1..=8)
}

fn any_request() -> impl Strategy<Value = Request> {
    let amount = prop::sample::select(&["1", "2", "2", "3", "4", "0.5", "30g"][..]);
    let link = prop::sample::select(&[Link::Direct, Link::Switch, Link::Numa, Link::Any, Link::Any][..]);
    let constraint =
        prop::option::weighted(0.3, prop::sample::select(&["gpu.memory>40g", "gpu.address!=1", "host=w2"][..]));
    (amount, any::<bool>(), link, constraint).prop_map(|(amount, alike, link, constraint)| {
        let mut request = gpus(amount);
        (request.criteria.alike, request.criteria.link) = (alike, link);
        request.criteria.constraints.extend(constraint.map(|text| text.parse().unwrap()));
        request
    })
}

impl Sim {
    fn add(&mut self, id: &str, inventory: Inventory) {
        self.apply(Event::Registered(Registration {
            worker: id.parse().unwrap(),
            host: id.into(),
            inventory,
            executors: Vec::new(),
        }));
    }
}

fn pairs() -> Inventory {
    machine(&[2, 3, 0, 1].map(|peer| Card { gib: 40, links: 1 << peer, switch: None }))
}

fn three_tasks(Request { criteria, resources, .. }: Request) -> Demand {
    let profile = ResourceProfile::builder().criteria(criteria).task_resource(ResourceName::gpu(), resources["gpu"]);
    let stage = Stage { tasks: TaskSet::range(0, 2), profile: profile.build().unwrap(), ..Stage::default() };
    Demand::Job(Job::new(vec![stage], None).unwrap().into())
}

proptest! {
    #[test]
    fn a_set_is_as_well_connected_as_any_and_is_refused_only_if_there_is_none(
        cards in any_cards(), count in 2..6_usize, taken in any::<u8>(), request in any_request(),
    ) {
        let mut ledger = Ledger::new(machine(&cards));
        ledger.bar((0..8).filter(|at| taken >> at & 3 == 3).map(|at| (ResourceName::gpu(), at.into())).collect());
        let (mut wanted, alike) = (gpus(&count.to_string()), request.criteria.alike);
        (wanted.criteria.alike, wanted.criteria.link) = (alike, request.criteria.link);
        let is_allowed = |set: &Vec<usize>| {
            set.len() == count
                && set.iter().all(|at| taken >> at & 3 != 3 && (!alike || cards[*at].gib == cards[set[0]].gib))
                && worst(&cards, set) <= wanted.criteria.link
        };
        let sets = (0..1_u32 << cards.len()).map(|bits| (0..8).filter(|at| bits >> at & 1 == 1).collect::<Vec<_>>());
        let best = sets.filter(is_allowed).map(|set| worst(&cards, &set)).min();
        let chosen = ledger.allocate(&wanted).ok().map(|grant| positions(&grant));
        prop_assert!(chosen.iter().all(is_allowed));
        prop_assert_eq!(chosen.map(|set| worst(&cards, &set)), best);
    }

    #[test]
    fn requests_by_memory_fill_a_card_to_the_last_mib_and_no_further(
        total in 1..200_000_u32, sizes in prop::collection::vec(1..30_000_u32, 1..40),
    ) {
        let mut inventory = inventory(64, 1);
        let Some(Resource::Devices(cards)) = inventory.resources.get_mut("gpu") else { unreachable!() };
        cards[0].attributes.insert(attribute::MEMORY_MIB.into(), Attribute::Integer(total.into()));
        let (mut ledger, mut left) = (Ledger::new(inventory), total);
        for size in sizes {
            prop_assert_eq!(ledger.allocate(&gpus(&format!("{size}m"))).is_ok(), size <= left);
            left = left.checked_sub(size).unwrap_or(left);
        }
        let [rest, more] = [left, left + 1].map(|size| gpus(&format!("{size}m")));
        prop_assert!(ledger.allocate(&more).is_err());
        prop_assert!(left == 0 || ledger.allocate(&rest).is_ok());
    }

    /// The index looks at one worker for all its peers, and must lose nothing by that.
    #[test]
    fn work_waits_only_if_no_single_worker_has_room(
        cards in any_cards(),
        steps in prop::collection::vec((any_request(), any::<Option<prop::sample::Index>>(), any::<bool>()), 1..30),
    ) {
        let mut sim = Sim::with_gpus(&[]);
        ["w0", "w1", "w2"].iter().for_each(|id| sim.add(id, machine(&cards)));
        let mut commands = Vec::new();
        for (request, ending, is_job) in steps {
            if is_job {
                let _ = sim.try_demand(three_tasks(request), OnWorkerLost::Rerun);
            } else {
                commands.extend(sim.try_submit(request, OnWorkerLost::Rerun));
            }
            let running: Vec<_> = commands.iter().filter(|id| sim.state(id) == AppState::Running).cloned().collect();
            if let Some(index) = ending.filter(|_| running.len() > 2) {
                sim.exit(index.get(&running), 0);
            }
            for app in sim.cluster.applications(0).filter(|app| app.state == AppState::Waiting) {
                let has_room = |(_, it): (_, &Worker)| it.ledger().clone().allocate(&app.spec.demand.request()).is_ok();
                prop_assert!(!sim.cluster.workers("").any(has_room), "{}", sim.why(&app.id));
            }
        }
    }
}

#[test]
fn a_single_card_goes_where_it_parts_no_pair_even_on_an_emptier_worker() {
    let mut sim = Sim::with_gpus(&[]);
    sim.add("w0", pairs());
    let pair = sim.submit(gpus("2"));
    sim.add("w1", pairs());
    let mut pinned = gpus("1");
    pinned.criteria.constraints.insert("host=w1".parse().unwrap());
    let (first, second) = (sim.submit(pinned), sim.submit(gpus("1")));
    assert_eq!([pair, first, second].map(|id| sim.place(&id)), ["w0:0,2", "w1:0", "w1:2"]);
}

#[test]
fn a_command_without_devices_leaves_the_cores_of_a_worker_with_busy_ones() {
    let mut sim = Sim::with_gpus(&[1, 0]);
    let (_, plain) = (sim.submit(gpus("1")), sim.submit(gpus("0")));
    assert_eq!(sim.place(&plain), "w1:");
}

fn driven(sim: &mut Sim, amount: &str, executors: u32) -> AppId {
    let executor_resources = gpus(amount).resources;
    let demand = DrivenDemand {
        executor_cores: Some(1),
        executor_resources,
        max_executors: Some(executors),
        ..DrivenDemand::default()
    };
    sim.try_demand(Demand::Driven(demand.into()), OnWorkerLost::Rerun).unwrap()
}

#[test]
fn a_drivers_executors_take_the_linked_sets_first() {
    let mut sim = Sim::with_gpus(&[]);
    sim.add("linked", pairs());
    sim.add("plain", inventory(128, 8));
    let app = driven(&mut sim, "2", 3);
    let mut counts = BTreeMap::<_, u32>::new();
    sim.app(&app).executors.iter().for_each(|it| *counts.entry(it.worker.as_str()).or_default() += 1);
    assert_eq!(counts, [("linked", 2), ("plain", 1)].into());
}

#[test]
fn a_driver_is_asked_to_leave_a_faulty_card_and_gets_another_but_keeps_an_occupied_or_cordoned_one() {
    let mut sim = Sim::with_gpus(&[4]);
    let (app, worker) = (driven(&mut sim, "1", 3), "w0".parse::<WorkerId>().unwrap());
    sim.apply(Event::Cordoned(worker.clone(), Some((ResourceName::gpu(), "2".into())), Some(String::new())));
    let conditions = [(0, Condition::Faulty("Xid 79".into())), (1, Condition::Occupied("process 7".into()))];
    sim.apply(Event::Assessed(worker, conditions.map(|(at, it)| ((ResourceName::gpu(), at.into()), it)).into()));
    let executors = sim.app(&app).executors.iter().map(|it| (it.is_wanted(), it.cause));
    assert!(executors.eq([(true, Some(Cause::Drained)), (true, None), (true, None), (true, None)]));
    assert_eq!(sim.place(&app), "w0:3");
}

#[test]
fn many_partitions_are_searched_within_bounds_and_stay_on_one_card() {
    let device = |index: u32| {
        let attributes = [(attribute::PCI_SWITCH.into(), Attribute::Integer((index / 8).into()))];
        Device { address: index.into(), attributes: attributes.into_iter().collect() }
    };
    let devices = Resource::Devices((0..256).map(device).collect());
    let mut ledger = Ledger::new(Inventory { resources: [(ResourceName::gpu(), devices)].into(), ..inventory(8, 0) });
    let switches =
        |grant: Grant| positions(&grant).iter().map(|at| at / 8).collect::<std::collections::BTreeSet<_>>().len();
    assert_eq!(["3", "8", "64"].map(|count| switches(ledger.allocate(&gpus(count)).unwrap())), [1, 1, 8]);
}

#[test]
fn a_jobs_tasks_take_the_linked_pairs_of_every_worker_before_any_other() {
    let mut sim = Sim::with_gpus(&[]);
    let one_pair = || machine(&[2, 1, 0, 0].map(|links| Card { gib: 40, links, switch: None }));
    ["w0", "w1"].iter().for_each(|id| sim.add(id, one_pair()));
    let job = sim.try_demand(three_tasks(gpus("2")), OnWorkerLost::Rerun).unwrap();
    let places = sim.app(&job).executors.iter().map(|it| (it.worker.as_str(), positions(&it.grant)));
    assert_eq!(places.collect::<Vec<_>>(), [("w0", vec![0, 1]), ("w1", vec![0, 1]), ("w0", vec![2, 3])]);
}

#[test]
fn alike_gives_all_members_of_a_gang_equal_cards() {
    let mut sim = Sim::with_gpus(&[]);
    for (worker, sizes) in [("mixed", vec![16, 80]), ("equal", vec![40; 4])] {
        let cards: Vec<_> = sizes.into_iter().map(|gib| Card { gib, ..Card::default() }).collect();
        let (worker, host, inventory) = (worker.parse().unwrap(), worker.into(), machine(&cards));
        sim.apply(Event::Registered(Registration { worker, host, inventory, executors: Vec::new() }));
    }
    let request = Request { criteria: Criteria { alike: true, ..Criteria::default() }, ..gpus("1") };
    let id = sim.try_demand(Demand::Gang { request: request.into(), size: 2 }, OnWorkerLost::Wait).unwrap();
    let workers: Vec<_> = sim.app(&id).executors.iter().map(|member| member.worker.as_str()).collect();
    assert_eq!(workers, ["equal", "equal"]);
}
