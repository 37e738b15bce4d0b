fn main() -> std::process::ExitCode {
    shaper::main()
}
