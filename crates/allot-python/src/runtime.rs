//! The threads on which calls run.

use std::io;
use std::sync::Mutex;

use tokio::runtime::{Builder, Runtime};

use crate::call::lock;

/// With the process that started it. It is never dropped, since that would wait for threads which a fork has not got.
static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);

/// Starts the runtime at the first call, and again in the child of a fork.
pub(crate) fn runtime() -> io::Result<&'static Runtime> {
    let mut current = lock(&RUNTIME);
    if let Some((pid, runtime)) = *current
        && pid == std::process::id()
    {
        return Ok(runtime);
    }
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("allot").enable_all().build()?;
    Ok(current.insert((std::process::id(), Box::leak(Box::new(runtime)))).1)
}
