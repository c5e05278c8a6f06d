//! The `allot-worker` program.

fn main() -> std::process::ExitCode {
    allot_cli::worker_main()
}
