//! The names of the attributes that Allot itself acts on.

/// The device's own name for good. With [`IDENTITY`], it says which devices are the same.
pub const UUID: &str = "uuid";
/// What stands for a device that has no UUID.
pub const IDENTITY: &str = "identity";
/// `nvidia` or `amd` decides the visibility variable.
pub const VENDOR: &str = "vendor";
/// With [`MEMORY_MIB`], it says which devices are of one kind.
pub const MODEL: &str = "model";
/// What a request by memory is a share of.
pub const MEMORY_MIB: &str = "memory_mib";
/// As in `0000:3b:00.0`.
pub const PCI_ID: &str = "pci_id";
/// The addresses that it has NVLink or XGMI to, with commas between them.
pub const LINKED: &str = "linked";
/// Equal for the devices below one PCIe switch.
pub const PCI_SWITCH: &str = "pci_switch";
/// Equal for the devices on one NUMA node.
pub const NUMA_NODE: &str = "numa_node";
/// True for a MIG instance.
pub const MIG: &str = "mig";
/// The UUID of the card that it is a part of.
pub const PARENT: &str = "parent";
/// The index of the card that a MIG instance is on.
pub const CARD: &str = "card";
/// The GPU instance that a MIG instance is in.
pub const GPU_INSTANCE: &str = "gpu_instance";
/// The driver's version.
pub const DRIVER: &str = "driver";
/// What the vendor's runtime knows it by, where that may not be its address.
pub const RUNTIME_NAME: &str = "runtime_name";
/// The device files through which it is used, with commas between them.
pub const NODES: &str = "nodes";
/// True for a device that only one task can use at a time, so that no share of it is granted.
pub const INDIVISIBLE: &str = "indivisible";
/// The address that its driver has for it now, while it is offered under an earlier one.
pub const CURRENT_ADDRESS: &str = "current_address";
/// Its serial number.
pub const SERIAL: &str = "serial";

/// Those that tell one device from another of its kind.
pub(crate) const PARTICULAR: [&str; 9] =
    [UUID, IDENTITY, PCI_ID, PARENT, GPU_INSTANCE, RUNTIME_NAME, NODES, SERIAL, CURRENT_ADDRESS];
