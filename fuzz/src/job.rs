//! The surroundings of a job that prints, and has no variables.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Fields;
use plimsoll_connectors::format::Encoder;
use plimsoll_connectors::{SinkPlan, StdoutSink};
use plimsoll_sql::{Environment, Extensions};

fn printed(fields: &Fields) -> SinkPlan {
    let encoder = Encoder::for_stdout(fields);
    SinkPlan { sink: Arc::new(StdoutSink { header: encoder.header() }), encoders: vec![encoder] }
}

pub fn in_folder<T>(folder: &Path, act: impl FnOnce(&Environment) -> T) -> T {
    let extensions = &Extensions::default();
    act(&Environment {
        folders: vec![(1, folder.into())],
        parameters: &Default::default(),
        first_line_to_run: 1,
        extensions,
        variable: &|_| None,
        results: &printed,
        table_defaults: &[],
    })
}
