//! Builds and runs a job from a program.

use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;

use plimsoll_connectors::SinkPlan;
use plimsoll_engine::custom::{AddToGraph, Stateful, Stateless};
use plimsoll_engine::{Control, Graph, MIN_MEMORY_BYTES, Options, Outcome};
use plimsoll_sql::{Extensions, FunctionBody, OperatorKind, SqlError};

use crate::callback::Callback;
use crate::job_text::{JobText, printed_as_csv};
use crate::{Error, Row, StatefulOperator, StatelessOperator, UserError, Value};

pub const MAX_THREADS: usize = 1024;

pub fn checked_memory(bytes: usize) -> Result<usize, String> {
    let too_little = || format!("a job needs at least {}MB of memory", MIN_MEMORY_BYTES >> 20);
    Some(bytes).filter(|&bytes| bytes >= MIN_MEMORY_BYTES).ok_or_else(too_little)
}

/// A job that has yet to run. Mistakes in building it are reported by [`Job::run`].
#[must_use]
pub struct Job {
    text: JobText,
    extensions: Extensions,
    options: Options,
    on_row: Option<Callback>,
    control: Control,
    mistake: Option<String>,
}

/// The SQL is left out, since it may hold secrets.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("name", &self.text.name()).finish_non_exhaustive()
    }
}

/// Stops a running job from another thread.
#[derive(Clone)]
pub struct Stopper(Control);

impl fmt::Debug for Stopper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopper").finish_non_exhaustive()
    }
}

impl Stopper {
    /// With [`Job::state`] the job checkpoints, and can be resumed. Without, its input is taken to have ended.
    pub fn stop(&self) {
        self.0.stop();
    }
}

/// What a job did. The counts cover the whole run, across resumes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Summary {
    /// False if the job was stopped first.
    pub finished: bool,
    /// Records read, rejected ones included.
    pub rows_in: u64,
    /// Rows written, to all sinks.
    pub rows_out: u64,
    /// Rows set aside as late.
    pub late: u64,
    /// Rows set aside as rejected.
    pub rejected: u64,
    /// Where the late rows are logged.
    pub late_files: Vec<PathBuf>,
    /// Where the rejected rows are logged.
    pub reject_files: Vec<PathBuf>,
    /// The most state that this run has had at once, in memory and on disk.
    pub state_bytes: u64,
    /// What this run has written to disk to stay within its memory.
    pub spilled_bytes: u64,
}

impl Job {
    /// Relative paths in `sql` are relative to the current folder, unless [`Job::folder`] says otherwise.
    pub fn from_sql(sql: impl Into<String>) -> Self {
        let mut text = JobText::default();
        text.add("the job", &sql.into());
        Self::new(text)
    }

    /// Relative paths in the job are relative to its file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        JobText::read(path.as_ref()).map(Self::new)
    }

    fn new(text: JobText) -> Self {
        let (extensions, options, control) = Default::default();
        Self { text, extensions, options, on_row: None, control, mistake: None }
    }

    /// The folder that relative paths in the SQL start from.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.text.set_folder(folder.into());
        self
    }

    /// The value of `:name` in a query, and of `${name}` in an option. It is never read as SQL.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.text.parameters.insert(name.into(), value.into());
        self
    }

    /// The most cores to keep busy, from 1 to 1,024; all by default. Operators that wait may have more
    /// threads than this.
    pub fn threads(mut self, threads: usize) -> Self {
        match NonZero::new(threads).filter(|threads| threads.get() <= MAX_THREADS) {
            Some(threads) => self.options.threads = threads,
            None => {
                self.mistake.get_or_insert(format!("threads must be from 1 to {MAX_THREADS}, not {threads}"));
            }
        }
        self
    }

    /// The most memory that the job may take, from 64 MB; by default half of what the machine or its cgroup
    /// allows. State beyond it goes
    /// to disk.
    pub fn memory(mut self, bytes: usize) -> Self {
        match checked_memory(bytes) {
            Ok(bytes) => self.options.memory_bytes = Some(bytes),
            Err(mistake) => self.mistake = self.mistake.or(Some(mistake)),
        }
        self
    }

    /// Keeps checkpoints in this folder, and resumes from them.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.state_folder = Some(folder.into());
        self
    }

    /// Looks ahead in the input, so that no row is late.
    pub fn exact(mut self, exact: bool) -> Self {
        self.options.exact = exact;
        self
    }

    /// Fails at the first rejected row.
    pub fn strict(mut self, strict: bool) -> Self {
        self.options.dead_letters.strict = strict;
        self
    }

    /// Where late rows are logged; `plimsoll.late.jsonl` by default.
    pub fn late_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.dead_letters.late_file = path.into();
        self
    }

    /// Where rejected rows are logged; `plimsoll.rejects.jsonl` by default.
    pub fn rejects_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.dead_letters.rejects_file = path.into();
        self
    }

    /// Pins the layout, as `--layout` does. A layout fits one plan, and another release may plan otherwise.
    pub fn layout(mut self, layout: &str) -> Self {
        match layout.parse() {
            Ok(tuning) => self.options.tuning = tuning,
            Err(mistake) => self.mistake = self.mistake.or(Some(mistake)),
        }
        self
    }

    /// Takes the rows of the job's bare `SELECT`, in order, instead of their being printed. After a crash
    /// it may be given some again. An error fails the job.
    ///
    /// A result that comes as a change log has a first column `op`: `+I`, `-U`, `+U` or `-D`.
    pub fn on_row(mut self, on_row: impl FnMut(Row<'_>) -> Result<(), UserError> + Send + 'static) -> Self {
        self.on_row = Some(Callback::of_rows(on_row));
        self
    }

    /// The same as [`Job::on_row`], a batch of rows at a time and with no copy.
    ///
    /// ```
    /// use plimsoll::arrow::array::AsArray;
    /// use plimsoll::arrow::compute::kernels::numeric::mul;
    /// use plimsoll::arrow::datatypes::Int64Type;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let folder = folder.path();
    /// std::fs::write(folder.join("n.csv"), "2\n3\n")?;
    /// let (sender, squares) = std::sync::mpsc::channel();
    /// plimsoll::Job::from_sql(
    ///     "CREATE TABLE t (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'n.csv', 'format' = 'csv');
    ///      SELECT square(n) AS squared FROM t",
    /// )
    /// .folder(folder)
    /// .batch_function("square", &["BIGINT"], "BIGINT", |args| Ok(mul(&args[0], &args[0])?))
    /// .on_batch(move |batch| Ok(sender.send(batch["squared"].as_primitive::<Int64Type>().values().to_vec())?))
    /// .run()?;
    /// assert_eq!(squares.try_iter().flatten().collect::<Vec<_>>(), [4, 9]);
    /// # Ok::<(), plimsoll::UserError>(())
    /// ```
    pub fn on_batch(
        mut self,
        on_batch: impl FnMut(&RecordBatch) -> Result<(), UserError> + Send + 'static,
    ) -> Self {
        self.on_row = Some(Callback::new("on_batch", on_batch));
        self
    }

    /// Adds a scalar function, with its types as SQL spells them. It is given NULLs too. An error rejects
    /// the row. It may be called more than once for a row, so its result must depend on its arguments alone.
    /// It hides a built-in function of the same name.
    pub fn function(
        self,
        name: &str,
        arguments: &[&str],
        result: &str,
        body: impl Fn(&[Value]) -> Result<Value, UserError> + Send + Sync + 'static,
    ) -> Self {
        self.extend(|extensions| {
            extensions.add_function(name, arguments, result, FunctionBody::Values(Arc::new(body)))
        })
    }

    /// The same as [`Job::function`], for an Arrow array of each argument. It gives one of the result's type and
    /// of the same length. After an error it is called again with fewer rows, to find those to reject.
    pub fn batch_function(
        self,
        name: &str,
        arguments: &[&str],
        result: &str,
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef, UserError> + Send + Sync + 'static,
    ) -> Self {
        self.extend(|extensions| {
            extensions.add_function(name, arguments, result, FunctionBody::Arrays(Arc::new(body)))
        })
    }

    /// Adds an operator that SQL reads from as `TABLE(name(TABLE input))`. If the input has an event time,
    /// the output has it too, as a last column `rowtime`.
    ///
    /// ```
    /// use plimsoll::{Job, Output, Row, StatelessOperator, UserError};
    ///
    /// struct Words;
    ///
    /// impl StatelessOperator for Words {
    ///     fn columns(&self) -> &str {
    ///         "word STRING"
    ///     }
    ///
    ///     fn process(&self, row: Row, output: &mut Output) -> Result<(), UserError> {
    ///         row.get("line")?.as_str()?.split(' ').for_each(|word| output.emit([word.into()]));
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let folder = folder.path();
    /// std::fs::write(folder.join("lines.csv"), "to be\nor not\n")?;
    /// let sql = "CREATE TABLE lines (line STRING) WITH ('connector' = 'filesystem', 'path' = 'lines.csv', 'format' = 'csv');
    ///            SELECT word FROM TABLE(words(TABLE lines))";
    /// assert_eq!(Job::from_sql(sql).folder(folder).stateless("words", Words).run()?.rows_out, 4);
    /// # Ok::<(), UserError>(())
    /// ```
    pub fn stateless(self, name: &str, operator: impl StatelessOperator) -> Self {
        let (columns, operator) = (operator.columns().to_owned(), Arc::new(operator));
        let add: AddToGraph =
            Arc::new(move |graph, site, input| graph.add(Stateless(operator.clone(), site), &[input]));
        self.extend(|extensions| extensions.add_operator(name, OperatorKind::Stateless, &columns, add))
    }

    /// Adds an operator that SQL reads from as `TABLE(name(TABLE input, DESCRIPTOR(key, ...)))`. It has
    /// state and timers for each key, and different keys may be handled at once.
    pub fn keyed(self, name: &str, operator: impl StatefulOperator) -> Self {
        self.stateful(name, OperatorKind::Keyed, operator)
    }

    /// Adds an operator that SQL reads from as `TABLE(name(TABLE input))`. It has one state, and sees
    /// every row in order.
    pub fn serial(self, name: &str, operator: impl StatefulOperator) -> Self {
        self.stateful(name, OperatorKind::Serial, operator)
    }

    fn stateful(self, name: &str, kind: OperatorKind, operator: impl StatefulOperator) -> Self {
        let (columns, operator) = (operator.columns().to_owned(), Arc::new(operator));
        let add: AddToGraph =
            Arc::new(move |graph, site, input| graph.add(Stateful::new(operator.clone(), site), &[input]));
        self.extend(|extensions| extensions.add_operator(name, kind, &columns, add))
    }

    fn extend(mut self, add: impl FnOnce(&mut Extensions) -> Result<(), SqlError>) -> Self {
        self.mistake = self.mistake.or(add(&mut self.extensions).err().map(|mistake| mistake.to_string()));
        self
    }

    /// A handle that stops the job while [`Job::run`] has it.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.control.clone())
    }

    /// Runs the job until its input ends or it is stopped. Its decisions and warnings go through `tracing`.
    pub fn run(self) -> Result<Summary, Error> {
        let (graph, options) = plan(&self)?;
        let outcome = plimsoll_engine::run(graph, &options, &self.control).map_err(Error::in_engine)?;
        let status = self.control.status();
        Ok(Summary {
            finished: matches!(outcome, Outcome::Finished | Outcome::AlreadyFinished),
            rows_in: status.rows_in,
            rows_out: status.rows_out,
            late: status.late,
            rejected: status.rejected,
            late_files: status.late_files,
            reject_files: status.reject_files,
            state_bytes: status.state_bytes,
            spilled_bytes: status.spilled_bytes,
        })
    }
}

pub fn plan(job: &Job) -> Result<(Graph, Options), Error> {
    if let Some(mistake) = &job.mistake {
        return Err(Error::in_job(mistake.clone()));
    }
    let results = |fields: &Fields| match &job.on_row {
        Some(callback) => SinkPlan { encoders: Vec::new(), sink: Arc::new(callback.clone()) },
        None => printed_as_csv(fields),
    };
    let mut options = job.options.clone();
    Ok((job.text.plan(&job.extensions, &results, &mut options)?, options))
}
