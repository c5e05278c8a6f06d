//! Whether a program that starts now can use the driver.
//!
//! The worker's own session says nothing about that. It goes on working when a package upgrade has replaced the
//! libraries under the loaded module, and NVML works on a machine whose fabric keeps CUDA from starting. So a new
//! process tries it.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::health::FABRIC_CURE;
use super::raw;
use crate::script;

/// The `argv[0]` that makes one of our programs this check.
pub const DRIVER_CHECK_NAME: &str = "allot-driver-check";
const WITH_CUDA: &str = "cuda";
const CUDA_ERROR_SYSTEM_NOT_READY: u32 = 802;
const TIMEOUT: Duration = Duration::from_secs(20);
/// While all is well, it runs at one health check in so many.
const LOOKS_APART: u32 = 6;
/// Starting CUDA on eight cards takes seconds, in which no loads are read.
const CUDA_LOOKS_APART: u32 = 60;

/// Why NVML does not start, and the way out.
pub(super) fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::LibRmVersionMismatch => {
            "the driver's libraries do not match its kernel module, as after an upgrade; reboot".into()
        }
        NvmlError::NoPermission => "this account may not open /dev/nvidiactl; give it the group of that file".into(),
        error => format!("{error}; see what nvidia-smi says"),
    }
}

/// The whole of the new process. It prints what is wrong, if anything is.
pub fn run_driver_check() {
    let tries_cuda = std::env::args().any(|word| word == WITH_CUDA);
    match Nvml::init().and_then(|nvml| nvml.device_count()) {
        Err(error) => println!("new programs cannot use it: {}", explain(&error)),
        Ok(_) if tries_cuda && raw::start_cuda() == Some(CUDA_ERROR_SYSTEM_NOT_READY) => {
            println!("CUDA cannot start, since the NVSwitch fabric is not ready; {FABRIC_CURE}");
        }
        Ok(_) => {}
    }
}

fn is_library_replaced() -> bool {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().any(|line| line.contains("libnvidia-ml") && line.ends_with("(deleted)"))
}

#[derive(Default)]
pub(super) struct StartupCheck {
    looks: u32,
    problem: Option<String>,
}

impl StartupCheck {
    /// What keeps new programs from all cards, as last found. `has_silent_fabric` is for cards that have a fabric and do
    /// not tell its state. A check that cannot be started changes nothing.
    pub(super) fn problem(&mut self, has_silent_fabric: bool) -> Option<String> {
        let is_turn = |apart| self.problem.is_some() || self.looks.is_multiple_of(apart);
        let tries_cuda = has_silent_fabric && is_turn(CUDA_LOOKS_APART);
        // At the first look, this process has only just started NVML itself.
        let is_due = tries_cuda || (self.looks > 0 && is_turn(LOOKS_APART)) || is_library_replaced();
        self.looks = self.looks.wrapping_add(1);
        if is_due {
            let (mut check, began) = (Command::new("/proc/self/exe"), Instant::now());
            check.arg0(DRIVER_CHECK_NAME).args(tries_cuda.then_some(WITH_CUDA));
            if let Some(printed) = script::output_of(&mut check, TIMEOUT) {
                self.problem = String::from_utf8_lossy(&printed).lines().next().map(Into::into);
            } else if began.elapsed() >= TIMEOUT {
                self.problem = Some(format!("a new program has waited for the driver for {TIMEOUT:?}; see dmesg"));
            }
        }
        self.problem.clone()
    }
}
