//! What users are told about work that cannot start.

use allot_core::*;

use crate::sim::{Sim, gpus};

fn refusal(sim: &mut Sim, request: Request) -> String {
    sim.try_submit(request, OnWorkerLost::Rerun).unwrap_err().to_string()
}

#[test]
fn what_can_never_fit_is_refused_with_the_numbers() {
    assert_eq!(
        refusal(&mut Sim::with_gpus(&[2, 4]), Request { memory: Mib(9000), ..gpus("8") }),
        "no known worker could ever hold 8 gpu, 1 core, 9000 MiB of memory\n  \
         w1: needs 8 gpu, has 4; needs 9000 MiB of memory, has 8 GiB\n  \
         w0: needs 8 gpu, has 2; needs 9000 MiB of memory, has 8 GiB"
    );
    assert_eq!(
        refusal(&mut Sim::with_gpus(&[]), gpus("1")),
        "no worker has registered, so nothing can hold 1 gpu, 1 core"
    );
}

#[test]
fn an_unknown_resource_gets_the_list_of_known_ones() {
    let request = Request { resources: [("GPU".parse().unwrap(), Amount::Whole(1))].into(), ..gpus("0") };
    assert!(refusal(&mut Sim::with_gpus(&[1]), request).ends_with("the resources in this cluster are: gpu"));
}

#[test]
fn a_wait_names_what_is_lacking_who_holds_it_and_who_is_ahead() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    sim.lose("w1");
    let [_, _, last] = ["0.75", "0.5", "0.5"].map(|amount| sim.submit(gpus(amount)));
    assert_eq!(
        sim.why(&last),
        "waiting for 0.5 gpu, 1 core: 1 worker lost, 1 worker short of gpu\n  \
         w0: needs 0.5 of one gpu, and none has more than 0.25 free (held by app-1 on 0)\n  \
         w1: lost\n  \
         behind 1 earlier application with the same request"
    );
}

#[test]
fn an_explanation_stays_short_in_a_large_cluster() {
    let mut sim = Sim::with_gpus(&[1; 300]);
    let last = (0..301).map(|_| sim.submit(gpus("1"))).last().unwrap();
    let why = sim.why(&last);
    assert_eq!((why.lines().count(), why.lines().last()), (6, Some("  and 296 more workers")));
}
