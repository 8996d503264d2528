//! The `tokenloom` command. It must not name this package's library, or it would load libtorch.

#[global_allocator]
static ALLOCATOR: tokenloom_base::allocator::ExitWhenFull = tokenloom_base::allocator::ExitWhenFull;

fn main() -> std::process::ExitCode {
    tokenloom_cli::main()
}
