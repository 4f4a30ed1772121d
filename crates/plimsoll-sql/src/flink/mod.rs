//! Translates a job into the steps from which the launcher, in `flink/`, builds it on a cluster.
//!
//! The job is first planned as if it were to run here, so both places refuse the same mistakes. Queries then
//! go to Flink as text. They are cut only where Flink would give another answer: at a sort, and before a
//! window, where rows may be late. What cannot be made to give the same rows is refused.

mod kafka;
mod local;
mod order;
mod parts;
mod queries;
mod sinks;
mod sources;
mod words;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use arrow::datatypes::{DataType, Fields};
use plimsoll_connectors::OptionError;
use plimsoll_connectors::format::Format;
use plimsoll_connectors::text::TimeStyle;
use plimsoll_engine::Graph;
use serde_json::{Value, json};
use sqlparser::tokenizer::Span;

use self::local::refuse_local_syntax;
use self::order::Order;
pub use self::parts::Part;
use self::words::{Word, quoted};
use crate::environment::Environment;
use crate::error::{Result, SqlError};
use crate::job::{Outline, PlannedJob, plan_then};
use crate::plan::{Operation, Plan, Windowing};
use crate::settings::Settings;
use crate::syntax::{Insert, Statement, Text};
use crate::table::TableDef;
use crate::types::type_name;

/// It has no `Debug`, since steps hold secrets.
pub struct Translation {
    pub steps: Vec<Value>,
    /// The job as it would run here, to be profiled.
    pub graph: Graph,
    pub settings: Settings,
    pub name: Option<String>,
    pub parallelism: Option<usize>,
    /// The columns of the bare `SELECT`.
    pub printed: Option<Fields>,
    /// The job has nothing more to do once it has written this many rows.
    pub ends_after_rows: Option<u64>,
    pub is_bounded: bool,
    /// What the job's state depends on. It holds no option's value.
    pub signature: String,
    /// Values that no message may show.
    pub secrets: Vec<String>,
    places: Vec<Span>,
}

impl Translation {
    /// An error that points at the statement from which a step came.
    pub fn blame(&self, step: usize, message: String) -> SqlError {
        SqlError::new(self.places.get(step).copied().unwrap_or(Span::empty()), message)
    }
}

/// `max_drift` is how far a partition may run ahead of the others. Zero is no limit.
pub fn translate(sql: &str, environment: &Environment, max_drift: Option<Duration>) -> Result<Translation> {
    plan_then(sql, environment, Plan::default, &|PlannedJob { graph, settings }, outline| {
        if settings.zone != plimsoll_engine::Zone::Utc {
            return Err(outline
                .options
                .blame(OptionError::new("table.local-time-zone", "on Flink, the time zone must be UTC")));
        }
        if settings.is_batch() {
            return Err(outline
                .options
                .blame(OptionError::new("execution.runtime-mode", "on Flink, a job runs as a stream")));
        }
        if settings.state_ttl_ms.is_some() {
            return Err(outline.options.blame(OptionError::new(
                "table.exec.state.ttl",
                "on Flink, state would expire by the wall clock",
            )));
        }
        let parallelism = outline.options.values.count("parallelism.default");
        let translation = Translation {
            steps: Vec::new(),
            graph: graph.clone(),
            settings,
            name: outline.options.values.text("pipeline.name").map(Into::into),
            parallelism: parallelism.map_err(|error| outline.options.blame(error))?,
            printed: None,
            ends_after_rows: None,
            is_bounded: true,
            signature: String::new(),
            secrets: Vec::new(),
            places: Vec::new(),
        };
        let translator = Translator {
            order: Order::new(&outline.planner.plan, outline.outputs),
            outline,
            graph: &graph,
            max_drift,
            translation,
            place: Span::empty(),
            unmatched: VecDeque::new(),
            inserts: BTreeMap::new(),
            hoisted: BTreeSet::new(),
        };
        refuse_local_syntax(sql, &translator.outline)?;
        translator.job(&words::statements(&Text::new(sql).for_parser)?)
    })
}

struct Translator<'a> {
    outline: Outline<'a>,
    graph: &'a Graph,
    order: Order<'a>,
    max_drift: Option<Duration>,
    translation: Translation,
    /// Of the statement in hand.
    place: Span,
    /// Its sorts and window aggregates that have yet to be found in its text, which has them in this order.
    unmatched: VecDeque<usize>,
    /// The queries that write each table.
    inserts: BTreeMap<String, (Span, Vec<String>)>,
    /// The names of `WITH` queries, which become views.
    hoisted: BTreeSet<String>,
}

impl<'a> Translator<'a> {
    fn job(mut self, texts: &[Vec<Word>]) -> Result<Translation> {
        let (statements, step_counts) = (self.outline.statements, self.outline.step_counts);
        for (index, (place, statement)) in statements.iter().enumerate() {
            let steps = index.checked_sub(1).map_or(0, |before| step_counts[before])..step_counts[index];
            if steps.clone().any(|step| self.order.is_used(step)) {
                self.place = *place;
                let words = words::starting_at(texts, *place);
                self.statement(statement, words, steps).map_err(|error| error.or_at(|| *place))?;
            }
        }
        for (name, (place, queries)) in std::mem::take(&mut self.inserts) {
            self.place = place;
            self.sink(&name, &queries.join(" UNION ALL "))?;
        }
        self.translation.ends_after_rows = self.order.last_limit();
        Ok(self.translation)
    }

    fn statement(&mut self, statement: &Statement, words: &[Word], steps: Range<usize>) -> Result<()> {
        let plan = &self.outline.planner.plan;
        if let Some(construct) = steps.clone().find_map(|step| self.order.untranslated(step)) {
            return Err(refusal(self.place, &format!("{construct} is not supported")));
        }
        let is_cut = |&step: &usize| {
            matches!(
                plan.steps[step].operation,
                Operation::Sort { .. } | Operation::Aggregate { windows: Windowing::Grid(_), .. }
            )
        };
        self.unmatched = steps.clone().filter(is_cut).collect();
        let after = |keyword: &str| words::find(words, keyword).map_or(&[][..], |at| &words[at + 1..]);
        match statement {
            Statement::CreateTable(create, ..) => self.source(create, steps.start)?,
            Statement::CreateView { name, columns, .. } => {
                let names: Vec<_> = columns.iter().map(|column| quoted(&column.value)).collect();
                let sql = words::renamed(self.query(after("AS"))?, &names.join(", "));
                self.view(&name.value, &sql);
            }
            Statement::Insert(Insert { overwrites: true, .. }) => {
                return Err(refusal(self.place, "INSERT OVERWRITE is not supported"));
            }
            Statement::Insert(Insert { table, columns, .. }) => {
                let sql =
                    self.query(after("INTO").get(1 + usize::from(!columns.is_empty())..).unwrap_or(&[]))?;
                self.insert(&table.value, columns, &sql)?;
            }
            Statement::Select(_) => {
                let sql = self.query(words)?;
                self.print(&plan.steps[steps.end - 1].columns, &sql);
            }
            _ => {}
        }
        if !self.unmatched.is_empty() {
            return Err(refusal(self.place, "a window function and its GROUP BY must be in one SELECT"));
        }
        steps.into_iter().try_for_each(|step| self.order.check(step, words))
    }

    fn table(&self, name: &str) -> Option<&'a TableDef> {
        self.outline.planner.catalog.get(name)?.table.as_deref()
    }

    fn add(&mut self, step: Value) {
        let parts = ["kind", "name", "sql", "columns", "step_ms", "size_ms", "offset_ms", "then_by"];
        self.translation.signature += &format!("{}\n", json!(parts.map(|part| &step[part])));
        self.translation.steps.push(step);
        self.translation.places.push(self.place);
    }

    fn view(&mut self, name: &str, sql: &str) {
        self.add(json!({"kind": "view", "name": name, "sql": sql}));
    }

    /// A name for a step of our own.
    fn next_name(&self, kind: &str) -> String {
        format!("${kind}{}", self.translation.steps.len())
    }
}

fn refusal(place: Span, why: &str) -> SqlError {
    SqlError::new(place, format!("on Flink, {why}"))
}

fn refuse_option(table: &TableDef, key: &str, why: &str) -> SqlError {
    table.blame(OptionError::new(key, format!("on Flink, {why}")))
}

/// The launcher reads and writes only the standard forms.
fn refuse_local_options(table: &TableDef) -> Result<()> {
    const LOCAL: [&str; 5] = ["time-format", "time-zone", "encoding", "csv.decimal-mark", crate::table::KEY];
    let is_local = |key: &&String| {
        LOCAL.contains(&key.strip_prefix("value.").or(key.strip_prefix("key.")).unwrap_or(key))
    };
    match table.spec.options.0.keys().find(is_local) {
        Some(key) => {
            Err(refuse_option(table, key, &format!("there is no '{key}'; run this job without --flink")))
        }
        None => Ok(()),
    }
}

fn flink_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "STRING".into(),
        DataType::Time32(_) => "TIME(3)".into(),
        DataType::List(element) => format!("ARRAY<{}>", flink_type(element.data_type())),
        DataType::Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{} {}", quoted(field.name()), flink_type(field.data_type())));
            format!("ROW<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        other => type_name(other),
    }
}

fn format_json(format: &Format) -> Value {
    match format {
        Format::Csv(csv) => {
            json!({
                "name": "csv", "delimiter": csv.delimiter, "quote": csv.quote, "null_literal": csv.null_literal,
                "escapes_formulas": csv.escapes_formulas,
            })
        }
        Format::Json { time_style, fail_on_missing_field } => {
            json!({"name": "json", "is_iso": *time_style == TimeStyle::Iso, "requires_fields": fail_on_missing_field})
        }
        Format::Lines(_) => Value::Null,
    }
}

fn connector_of(table: &TableDef) -> String {
    table.spec.options.text("connector").unwrap_or_default().to_lowercase()
}

/// Adds the members of one JSON object to another.
fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}
