//! The `allot-master` program.

/// The engine makes and frees millions of small values, which this does faster than the C library.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    allot_cli::master_main()
}
