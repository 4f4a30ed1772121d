//! The `plimsoll` command.

mod allocator;
mod args;
mod autoscale;
mod connection;
mod console;
mod explain;
mod failure;
mod figures;
mod infer;
mod input;
mod job_args;
mod key_reader;
mod model;
mod place;
mod prompt;
mod run;
mod run_on_flink;
mod session;
mod shell_help;
mod sort;
mod summary;
mod table;
mod tune;
mod ui;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command};

fn main() -> ExitCode {
    let Cli { command, log_format } = Cli::parse();
    match &command {
        // The processes that the autoscaler starts would go without them for good.
        Command::Autoscale(_) => allocator::allow_huge_pages(),
        Command::Run(args) if args.memory.is_some_and(|bytes| bytes < allocator::AMPLE_BYTES) => {
            allocator::spare_memory()
        }
        _ => allocator::allow_huge_pages_soon(),
    }
    console::start_logging(log_format);
    let result = match command {
        Command::Run(args) if args.flink.connection.flink.is_some() => run_on_flink::run(&args),
        Command::Run(args) => run::run(args),
        Command::Sql(args) => prompt::prompt(&args),
        Command::Explain(args) => explain::explain(args),
        Command::Infer(args) => infer::infer(&args),
        Command::Place(args) => place::place(&args),
        Command::Sort(args) => sort::sort(args),
        Command::Tune(args) => tune::tune(&args),
        Command::Autoscale(args) => autoscale::autoscale(*args),
        Command::Model(command) => model::model(command),
        Command::Completions { shell } => shell_help::print_completions(shell),
        Command::ManPages { folder } => shell_help::write_man_pages(&folder),
    };
    result.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
