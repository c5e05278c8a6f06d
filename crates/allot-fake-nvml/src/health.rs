//! The calls about load, errors and events.

use crate::machine::Card;
use crate::{Handle, NOT_SUPPORTED, ask, find, put};

const TIMEOUT: u32 = 10;
const DOUBLE_BIT_ECC: u64 = 2;
const XID: u64 = 8;
const UNSIGNED_INT: u32 = 1;

#[repr(C)]
struct Field {
    id: u32,
    scope: u32,
    times: [i64; 2],
    kind: u32,
    result: u32,
    value: [u32; 2],
}

#[repr(C)]
struct Event {
    card: Handle,
    kind: u64,
    data: u64,
    instances: [u32; 2],
}

/// Each registered card, with how many of its events came before or have been delivered.
type EventSet = Vec<(Handle, usize)>;

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(card: Handle, rates: &mut [u32; 2]) -> u32 {
    ask(card, |card| put(&mut rates[0], card.utilisation))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeMode(card: Handle, mode: &mut u32) -> u32 {
    ask(card, |card| put(mode, Some(card.compute_mode)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEccErrors(card: Handle, _kind: u32, _counter: u32, count: &mut u64) -> u32 {
    ask(card, |card| put(count, card.ecc_errors))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(card: Handle, count: i32, fields: *mut Field) -> u32 {
    ask(card, |card| {
        // SAFETY: the caller passes `count` fields.
        for field in unsafe { std::slice::from_raw_parts_mut(fields, count as usize) } {
            let value = card.fields.iter().find(|[id, _]| *id == field.id).map(|[_, value]| *value);
            (field.kind, field.result) = (UNSIGNED_INT, put(&mut field.value[0], value).err().unwrap_or(0));
        }
        Ok(())
    })
}

fn announced(card: &Card) -> u64 {
    card.events.as_ref().map_or(0, |_| XID | card.ecc_errors.map_or(0, |_| DOUBLE_BIT_ECC))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetSupportedEventTypes(card: Handle, kinds: &mut u64) -> u32 {
    ask(card, |card| put(kinds, Some(announced(&card))))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetCreate(set: &mut *mut EventSet) -> u32 {
    *set = Box::into_raw(Box::default());
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(_set: Box<EventSet>) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceRegisterEvents(handle: Handle, kinds: u64, set: &mut EventSet) -> u32 {
    ask(handle, |card| {
        let is_supported = kinds & !announced(&card) == 0;
        is_supported.then(|| set.push((handle, card.events.unwrap_or_default().len()))).ok_or(NOT_SUPPORTED)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetWait_v2(set: &mut EventSet, event: &mut Event, timeout_ms: u32) -> u32 {
    for (card, delivered) in set {
        if let Some(xid) = find(*card).ok().and_then(|card| card.events?.get(*delivered).copied()) {
            *delivered += 1;
            *event = Event {
                card: *card,
                kind: if xid == 0 { DOUBLE_BIT_ECC } else { XID },
                data: xid,
                instances: [u32::MAX; 2],
            };
            return 0;
        }
    }
    std::thread::sleep(std::time::Duration::from_millis(timeout_ms.into()));
    TIMEOUT
}
