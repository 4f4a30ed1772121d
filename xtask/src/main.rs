//! `cargo xtask`: the project's chores that take more than one cargo command.

mod bench;
mod dist;
mod duckdb;
mod fleet;
mod fuzz;
mod kafka;
mod licences;
mod nexmark;
mod oracle;
mod process;
mod python;
mod random;
mod services;
mod soak;
mod warm_flink;
mod workspace;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Measure plimsoll beside its peers, and check that their answers agree. With no subcommand, on every goal
    Bench(bench::Options),
    /// Build an archive and a Debian package
    Dist(dist::Options),
    /// Generate the reports of connected cars, for examples/cars
    Fleet(fleet::Options),
    /// Search for inputs that break a parser
    Fuzz(fuzz::Options),
    /// Check the licences of the crates that go into the binary
    Licences,
    /// Generate Nexmark's input, or record Flink's answers to its queries
    #[command(subcommand)]
    Nexmark(nexmark::Task),
    /// Record the answers of DuckDB or of Flink, to which the tests hold plimsoll
    Oracle(oracle::Options),
    /// Start or stop Kafka, Mosquitto, PostgreSQL and Flink, which the end-to-end tests need
    Services(services::Options),
    /// Run a job from Kafka through kills and shifting load, and check its memory and every row
    Soak(soak::Options),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Dist(options) => dist::run(&options),
        Task::Fleet(options) => fleet::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Licences => licences::check(),
        Task::Nexmark(task) => nexmark::run(&task),
        Task::Oracle(options) => oracle::run(&options),
        Task::Services(options) => services::run(&options),
        Task::Soak(options) => soak::run(&options),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_services_can_be_named() {
        assert!(Task::try_parse_from(["xtask", "services", "start", "kafka", "flink"]).is_ok());
    }

    #[test]
    fn the_manual_gives_only_commands_that_parse() {
        let mut grep = std::process::Command::new("grep");
        grep.args(["-rhoE", "--include=*.md", "(^|`)cargo xtask [^`#]*", "README.md", "docs", "examples"]);
        for command in process::output(grep.current_dir(workspace::root())).unwrap().lines() {
            let parsed = Task::try_parse_from(command.split_whitespace().skip(1));
            assert!(parsed.is_ok(), "{command}: {}", parsed.err().unwrap());
        }
    }
}
