//! The `tokenloom` command. It must not name this package's library, or it would load libtorch.

fn main() -> std::process::ExitCode {
    tokenloom_cli::main()
}
