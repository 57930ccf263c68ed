fn main() -> std::process::ExitCode {
    afresh_cli::main()
}
