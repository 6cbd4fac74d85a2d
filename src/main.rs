fn main() -> std::process::ExitCode {
    peerpod_azure::cli::main()
}
