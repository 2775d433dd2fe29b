fn main() -> std::process::ExitCode {
    headgate::main()
}
