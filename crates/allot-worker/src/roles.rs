//! The other programs that a worker needs, each of which is the worker's own program under another name.

use std::process::ExitCode;

use crate::enforcement::trial;
use crate::executor;
use crate::executor::exec;
use crate::executor::job::slot_process;
use crate::executor::launch::container::pause_process;
use crate::executor::stdio::terminal;

/// If a worker or one of its executors started this process for a job of theirs, does that and returns its status. A
/// program that hosts a worker must call this before anything else.
pub fn become_executor_if_asked() -> Option<ExitCode> {
    let result = match std::env::args_os().next()?.to_str()? {
        executor::PROGRAM_NAME => executor::run(),
        slot_process::PROGRAM_NAME => slot_process::run(),
        terminal::PROGRAM_NAME => terminal::run(),
        exec::PROGRAM_NAME => exec::run(),
        pause_process::PROGRAM_NAME => pause_process::run(),
        trial::PROGRAM_NAME => trial::run(),
        allot_devices::DRIVER_CHECK_NAME => {
            allot_devices::run_driver_check();
            Ok(())
        }
        _ => return None,
    };
    Some(match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    })
}
