fn main() -> std::process::ExitCode {
    hivereplay::cli::main()
}
