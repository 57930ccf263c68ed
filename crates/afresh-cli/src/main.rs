fn main() -> std::process::ExitCode {
    // `tools/build-static` sets this for the binary alone, so the library cannot tell.
    if cfg!(target_feature = "crt-static") {
        afresh_cli::use_built_in_name_lookup();
    }
    afresh_cli::main()
}
