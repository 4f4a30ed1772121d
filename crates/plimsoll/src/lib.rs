//! A stream processor that sets its own watermark and its own parallelism.
//!
//! A [`Job`] is Flink SQL, with any functions and operators of your own. They are tuned and recovered like
//! the built-in ones.
//!
//! This one reports each car that has not been heard from for a minute:
//!
//! ```
//! use plimsoll::{Context, Job, Row, StatefulOperator, UserError, Value};
//!
//! struct Silence;
//!
//! impl StatefulOperator for Silence {
//!     /// When the car's alarm is due.
//!     type State = i64;
//!
//!     fn columns(&self) -> &str {
//!         "car STRING"
//!     }
//!
//!     fn process(&self, row: Row, alarm: &mut Option<i64>, context: &mut Context) -> Result<(), UserError> {
//!         let due_ms = row.get("ts")?.as_timestamp_ms()? + 60_000;
//!         if alarm.is_none_or(|earlier_ms| earlier_ms < due_ms) {
//!             alarm.replace(due_ms).into_iter().for_each(|earlier_ms| context.delete_timer(earlier_ms));
//!             context.set_timer(due_ms);
//!         }
//!         Ok(())
//!     }
//!
//!     fn on_timer(&self, _: i64, key: &[Value], alarm: &mut Option<i64>, context: &mut Context) -> Result<(), UserError> {
//!         *alarm = None;
//!         context.emit([key[0].clone()]);
//!         Ok(())
//!     }
//! }
//!
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! std::fs::write(folder.join("cars.csv"), "a,0\nb,10\na,50\na,100\n")?;
//! let (sender, results) = std::sync::mpsc::channel();
//! let summary = Job::from_sql(
//!     "CREATE TABLE cars (car STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
//!      WITH ('connector' = 'filesystem', 'path' = 'cars.csv', 'format' = 'csv');
//!      SELECT shout(car), rowtime FROM TABLE(silence(TABLE cars, DESCRIPTOR(car)))",
//! )
//! .folder(folder)
//! .keyed("silence", Silence)
//! .function("shout", &["STRING"], "STRING", |args| Ok(format!("{}!", args[0].as_str()?).into()))
//! .on_row(move |row| Ok(sender.send(row.values().to_vec())?))
//! .run()?;
//!
//! let expected = [["b!".into(), Value::Timestamp(70_000)], ["a!".into(), Value::Timestamp(160_000)]];
//! assert_eq!(results.try_iter().collect::<Vec<_>>(), expected);
//! assert_eq!((summary.rows_in, summary.rows_out), (4, 2));
//! # Ok::<(), UserError>(())
//! ```

mod callback;
mod error;
mod job;
mod job_text;

/// The version of Arrow that batches are in. It may rise in any minor release.
pub use arrow;
pub use error::Error;
pub use job::{Job, Stopper, Summary};
pub use plimsoll_engine::custom::{
    Context, Output, Row, StatefulOperator, StatelessOperator, UserError, Value,
};

/// What the `plimsoll` command and the benchmarks share with this library. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::error::pointing_at;
    pub use crate::job::{MAX_THREADS, checked_memory, plan};
    pub use crate::job_text::{JobText, printed_as_csv, without_secrets};
}
