fn main() -> std::process::ExitCode {
    klamm::cli::main()
}
