//! Keeps the futures of the subcommands that do not run from costing anything.

use std::pin::Pin;

/// Keeps a large future out of its caller's, and out of its stack frame. Otherwise every run of `allot` would take a page
/// fault for each 4 KiB of the largest, several times over.
#[inline(never)]
pub(crate) fn out_of_line<'a, F: Future + 'a>(
    make: impl FnOnce() -> F,
) -> Pin<Box<dyn Future<Output = F::Output> + 'a>> {
    Box::pin(make())
}
