//! Properties of the ledger, judged against sums kept apart from it.

use std::collections::BTreeMap;

use allot_core::*;
use proptest::prelude::*;

use crate::sim::{gpus, inventory};

fn with_licences(mut inventory: Inventory) -> Inventory {
    let licences = Resource::Quantity(Quantity { count: 5, units: String::new() });
    inventory.resources.insert("licence".parse().unwrap(), licences);
    inventory
}

pub(crate) fn any_request() -> impl Strategy<Value = Request> {
    let amount = prop_oneof![
        (0..4_u64).prop_map(Amount::Whole),
        (2..8_u64).prop_map(|n| format!("1/{n}").parse().unwrap()),
        (1..Share::WHOLE.units()).prop_map(|units| Amount::Share(Share::from_units(units).unwrap())),
    ];
    (1..4_u32, 0..3000_u32, amount).prop_map(|(cores, mib, amount)| Request {
        cores,
        memory: Mib(mib),
        resources: [("gpu".parse().unwrap(), amount)].into(),
        ..Request::default()
    })
}

pub(crate) fn assert_within<'a>(inventory: &Inventory, grants: impl Iterator<Item = &'a Grant>) {
    let (mut cores, mut mib, mut licences, mut units) = (0, 0, 0, BTreeMap::<_, u64>::new());
    for grant in grants {
        cores += grant.cores;
        mib += grant.memory.0;
        if let Some(Holding::Quantity(count)) = grant.resources.get("licence") {
            licences += count;
        }
        for (_, address, share) in grant.devices() {
            assert!(inventory.devices().any(|(_, device)| device.address == *address));
            *units.entry(address).or_default() += share.units();
        }
    }
    assert!(cores <= inventory.cores && mib <= inventory.memory.0 && licences <= 5);
    assert!(units.values().all(|units| *units <= Share::WHOLE.units()), "oversold: {units:?}");
}

proptest! {
    #[test]
    fn the_ledger_never_oversells_and_release_restores_it_exactly(
        steps in prop::collection::vec((any_request(), 0..3_u64, any::<Option<prop::sample::Index>>()), 1..80),
    ) {
        let empty = Ledger::new(with_licences(inventory(24, 4)));
        let (mut ledger, mut held) = (empty.clone(), Vec::new());
        for (mut request, licences, release) in steps {
            request.resources.insert("licence".parse().unwrap(), Amount::Whole(licences));
            let before = ledger.clone();
            match ledger.allocate(&request) {
                Ok(grant) => {
                    let granted: u64 = grant.devices().map(|(_, _, share)| share.units()).sum();
                    prop_assert_eq!(granted, match request.resources["gpu"] {
                        Amount::Whole(count) => count * Share::WHOLE.units(),
                        Amount::Share(share) => share.units(),
                        Amount::Memory(_) => unreachable!(),
                    });
                    let mut undone = ledger.clone();
                    undone.release(&grant);
                    prop_assert_eq!(undone, before);
                    held.push(grant);
                }
                Err(_) => prop_assert_eq!(&ledger, &before),
            }
            assert_within(ledger.inventory(), held.iter());
            if let Some(index) = release.filter(|_| held.len() > 2) {
                ledger.release(&held.swap_remove(index.index(held.len())));
            }
        }
        held.iter().for_each(|grant| ledger.release(grant));
        prop_assert_eq!(ledger, empty);
    }

    #[test]
    fn n_shares_of_one_nth_fit_each_device_and_no_more(n in 1..300_u32, devices in 1..4_u32) {
        let mut ledger = Ledger::new(inventory(10_000, devices));
        let request = gpus(&format!("1/{n}"));
        for _ in 0..n * devices {
            prop_assert!(ledger.allocate(&request).is_ok());
        }
        prop_assert!(ledger.allocate(&request).is_err());
    }
}

#[test]
fn decimal_shares_that_add_up_to_one_fit_one_device() {
    let mut ledger = Ledger::new(inventory(8, 1));
    assert!(ledger.allocate(&gpus("0.56")).is_ok() && ledger.allocate(&gpus("0.44")).is_ok());
}

#[test]
fn a_share_never_spans_two_devices() {
    let mut ledger = Ledger::new(inventory(8, 2));
    assert!(ledger.allocate(&gpus("0.6")).is_ok() && ledger.allocate(&gpus("0.6")).is_ok());
    let misfit = ledger.allocate(&gpus("0.6")).unwrap_err();
    assert_eq!(misfit.to_string(), "needs 0.6 of one gpu, and none has more than 0.4");
}
