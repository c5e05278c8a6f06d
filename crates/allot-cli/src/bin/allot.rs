//! The `allot` program.

fn main() -> std::process::ExitCode {
    allot_cli::client_main()
}
