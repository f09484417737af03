fn main() -> std::process::ExitCode {
    depute::cli::main()
}
