//! The machine that the library stands for. Its file is read at every call, so a test can change it.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Machine {
    /// What `nvmlInit_v2` returns. A session that is open goes on.
    #[serde(default)]
    pub(crate) init_error: u32,
    /// What `cuInit` returns, if not that there is no card.
    #[serde(default)]
    pub(crate) cuda_error: u32,
    pub(crate) driver: Option<String>,
    /// While this is set, no call returns.
    #[serde(default)]
    hangs: bool,
    /// Whether CUDA numbers the cards from the other end.
    #[serde(default)]
    pub(crate) cuda_counts_backwards: bool,
    #[serde(default)]
    pub(crate) cards: Vec<Card>,
}

/// A card or a MIG instance. A field that is left out answers NOT_SUPPORTED.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Card {
    /// What every call about it returns.
    pub(crate) error: u32,
    pub(crate) uuid: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) memory_mib: Option<u64>,
    pub(crate) bus_id: Option<String>,
    pub(crate) minor: Option<u32>,
    pub(crate) capability: Option<[i32; 2]>,
    pub(crate) mig: Option<bool>,
    /// A null is an empty slot.
    pub(crate) slots: Vec<Option<Card>>,
    /// What asking for an empty one returns, if not NOT_FOUND.
    pub(crate) empty_slot_error: Option<u32>,
    /// An instance's GPU instance and compute instance.
    pub(crate) ids: Option<[u32; 2]>,
    /// The bus id at the far end of each NVLink. A null is a link that is down.
    pub(crate) links: Vec<Option<String>>,
    /// Cards with the same number reach each other through an NVSwitch.
    pub(crate) fabric: Option<u32>,
    /// How far it has come in joining that fabric, from 1 to 3, and the status. 0 is for a card that has none.
    pub(crate) fabric_state: Option<(u8, u32)>,
    /// 2 is prohibited, and 3 exclusive.
    pub(crate) compute_mode: u32,
    /// Cards with the same number are below one PCIe switch.
    pub(crate) switch: Option<u32>,
    pub(crate) utilisation: Option<u32>,
    /// Each a process id and its MiB.
    pub(crate) processes: Option<Vec<[u32; 2]>>,
    /// Likewise, those with a graphics context.
    pub(crate) graphics: Vec<[u32; 2]>,
    /// All that it has ever had, each an Xid or 0 for a double-bit ECC error.
    pub(crate) events: Option<Vec<u64>>,
    /// Without this it has no ECC, and refuses to announce such errors.
    pub(crate) ecc_errors: Option<u64>,
    /// Each a field id and its value.
    pub(crate) fields: Vec<[u32; 2]>,
}

/// The file in which each CUDA context and each allocation is a line with its process, its card's index and its MiB.
pub(crate) fn contexts() -> std::path::PathBuf {
    (std::env::var("ALLOT_FAKE_NVML").expect("ALLOT_FAKE_NVML names a file") + ".contexts").into()
}

impl Machine {
    fn add_contexts(&mut self) {
        let lines = std::fs::read_to_string(contexts()).unwrap_or_default();
        for line in lines.lines() {
            let numbers: Vec<u32> = line.split(' ').filter_map(|number| number.parse().ok()).collect();
            let [pid, card, mib] = numbers[..] else { continue };
            if std::fs::exists(format!("/proc/{pid}/exe")).unwrap_or(false) {
                let processes = self.cards[card as usize].processes.get_or_insert_default();
                match processes.iter_mut().find(|[other, _]| *other == pid) {
                    Some([_, held]) => *held += mib,
                    None => processes.push([pid, mib]),
                }
            }
        }
    }

    pub(crate) fn now() -> Self {
        let path = std::env::var("ALLOT_FAKE_NVML").expect("ALLOT_FAKE_NVML names a file");
        loop {
            let bytes = std::fs::read(&path).expect("the file is readable");
            let mut machine: Self = serde_json::from_slice(&bytes).expect("the file describes a machine");
            if !machine.hangs {
                machine.add_contexts();
                return machine;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}
