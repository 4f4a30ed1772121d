//! `plimsoll run`.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Fields;
use plimsoll::internal::printed_as_csv;
use plimsoll_connectors::SinkPlan;
use plimsoll_engine::Options;
use plimsoll_sql::Extensions;

use crate::args::RunArgs;
use crate::failure::Failure;
use crate::input::refuse_writing_over;
use crate::session;
use crate::table::TableSink;

/// Where the rows of a bare `SELECT` go.
pub fn results(fields: &Fields) -> SinkPlan {
    match io::stdout().is_terminal() {
        true => SinkPlan { encoders: Vec::new(), sink: Arc::new(TableSink(fields.clone())) },
        false => printed_as_csv(fields),
    }
}

pub fn run(args: RunArgs) -> Result<(), Failure> {
    session::spare_inputs(&args.common, || args.job.files.clone())?;
    let mut options = Options { exact: args.exact, ..Options::default() };
    let mut job = args.job.text()?;
    job.table_defaults = args.spelling.table_options();
    let graph = job.plan(&Extensions::default(), &results, &mut options)?;
    refuse_writing_over(
        Path::new("/dev/stdout"),
        "standard output",
        graph.files().iter().map(AsRef::as_ref),
    )?;
    session::apply(
        &args.common,
        &args.job.last_file().file_stem().unwrap_or_default().to_string_lossy(),
        &mut options,
    );
    (options.state_folder, options.memory_bytes) = (args.state, args.memory);
    let name = args.job.last_file().file_name().unwrap_or_default().to_string_lossy();
    session::run(Some(&name), graph, &options, &args.common, true)
}
