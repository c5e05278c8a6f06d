//! The `allot-master` program.

fn main() -> std::process::ExitCode {
    allot_cli::master_main()
}
