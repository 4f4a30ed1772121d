//! Passes a query on as text, less its sorts, and with a gate for late rows before each window aggregate.

use std::ops::Range;

use plimsoll_engine::operators::Windows;
use serde_json::{Value, json};

use super::order::goes_by_arrival;
use super::words::{Word, edit_calls, find, find_within, quoted, renamed, text};
use super::{Translator, flink_type, refusal};
use crate::column::Column;
use crate::error::Result;
use crate::plan::{Operation, Windowing};
use crate::scalar::BoundExpr;
use crate::table::TableDef;

const WINDOWS: &[&str] = &["TUMBLE", "HOP", "CUMULATE"];
const WINDOW_COLUMNS: &[&str] = &["window_start", "window_end", "window_time"];
const CLAUSES: &[&str] = &["FROM", "WHERE", "GROUP", "HAVING", "WINDOW"];
const SET_OPERATORS: &[&str] = &["UNION", "INTERSECT", "EXCEPT"];
/// Where a row was read, for the log of late rows.
pub(super) const ORIGIN: &str = "`$input`, `$position`, `$text`, `$watermark`";

/// The view of a table that also has the [`ORIGIN`] columns.
pub(super) fn with_origin(table: &str) -> String {
    format!("{table}$origin")
}

/// The words of a `SELECT`'s clause, after its keyword.
fn clause(words: &[Word], keyword: &str) -> Option<Range<usize>> {
    let starts = |at: usize| {
        let is_comparison = at > 0 && words[at].is("FROM") && words[at - 1].is("DISTINCT");
        words[at].is_any(CLAUSES) && !is_comparison
    };
    let start = (0..words.len()).find(|&at| starts(at) && words[at].is(keyword))? + 1;
    Some(start..(start..words.len()).find(|&at| starts(at)).unwrap_or(words.len()))
}

fn is_query(words: &[Word]) -> bool {
    match words {
        [first, ..] if first.is_any(&["SELECT", "WITH"]) => true,
        [first, rest @ ..] if is_query(first.inside()) => rest
            .first()
            .is_none_or(|next| next.is_any(SET_OPERATORS) || next.is_any(&["ORDER", "LIMIT", "FETCH"])),
        _ => false,
    }
}

fn is_distinct(select: &[Word]) -> bool {
    select.get(1).is_some_and(|word| word.is("DISTINCT"))
}

/// The arguments of a call to one of `names`, which may stand within `TABLE(...)`.
fn call<'a>(words: &'a mut [Word], names: &[&str]) -> Option<&'a mut Vec<Word>> {
    let at = words
        .windows(2)
        .position(|pair| (pair[0].is_any(names) || pair[0].is("TABLE")) && pair[1].group.is_some())?;
    let is_wrapped = words[at].is("TABLE");
    let arguments = words[at + 1].group.as_mut()?;
    if is_wrapped { call(arguments, names) } else { Some(arguments) }
}

impl<'a> Translator<'a> {
    pub(super) fn query(&mut self, mut words: &[Word]) -> Result<String> {
        while let [with, name, rest @ ..] = words
            && with.is_any(&["WITH", ","])
            && let Some(at) = find(rest, "AS")
        {
            self.hoist(name, &rest[..at], rest.get(at + 1).map_or(&[], Word::inside))?;
            words = rest.get(at + 2..).unwrap_or_default();
        }
        let limit = words.iter().position(|word| word.is_any(&["LIMIT", "FETCH"])).unwrap_or(words.len());
        let order = find(&words[..limit], "ORDER").unwrap_or(limit);
        let body = self.body(&words[..order], words.get(order + 2..limit))?;
        Ok(format!("{body} {}", text(&words[limit..])).trim_end().into())
    }

    /// A `WITH` query becomes a view, since a sort or a gate that reads it is a step of its own.
    fn hoist(&mut self, name: &Word, columns: &[Word], query: &[Word]) -> Result<()> {
        let own = name.name.clone().unwrap_or_default();
        if self.outline.planner.catalog.contains_key(&own) || !self.hoisted.insert(own.clone()) {
            return Err(refusal(name.place, "a WITH query needs a name that nothing else in the job has"));
        }
        let sql = renamed(self.query(query)?, &text(columns.first().map_or(&[], Word::inside)));
        self.view(&own, &sql);
        Ok(())
    }

    fn body(&mut self, words: &[Word], order_by: Option<&[Word]>) -> Result<String> {
        let (mut selects, mut rest) = (Vec::new(), words);
        while let Some(at) = rest.iter().position(|word| word.is_any(SET_OPERATORS)) {
            let next =
                at + 1 + usize::from(rest.get(at + 1).is_some_and(|word| word.is_any(&["ALL", "DISTINCT"])));
            selects.extend([
                Word::of(&text(&self.select(&rest[..at], None)?)),
                Word::of(&text(&rest[at..next])),
            ]);
            rest = &rest[next..];
        }
        let source = order_by.filter(|_| selects.is_empty()).and_then(|_| self.source_of(rest));
        let last = self.select(rest, source)?;
        let Some(terms) = order_by else {
            return Ok(format!("{} {}", text(&selects), text(&last)).trim().into());
        };
        if selects.is_empty() && last.first().is_some_and(|word| word.is("SELECT")) {
            return self.sort(last, terms, source.is_some());
        }
        let all = format!("({} {})", text(&selects), text(&last));
        self.sort(["SELECT", "*", "FROM", &all].map(Word::of).into(), terms, false)
    }

    /// The table that a `SELECT` reads, if each of its results is of one record of that.
    fn source_of(&self, select: &[Word]) -> Option<&'a TableDef> {
        let is_grouped = is_distinct(select) || clause(select, "GROUP").is_some();
        let from = &select[clause(select, "FROM").filter(|_| !is_grouped)?];
        let is_plain = from.len() <= 3 && from.iter().all(|word| word.name.is_some() && !word.is("JOIN"));
        self.table(from.first().filter(|_| is_plain)?.name.as_ref()?)
    }

    /// With a `source`, its [`ORIGIN`] columns can be selected.
    fn select(&mut self, words: &[Word], source: Option<&TableDef>) -> Result<Vec<Word>> {
        let mut words = words.to_vec();
        self.subqueries(&mut words)?;
        self.current_watermark(&mut words, source)?;
        let Some(from) = clause(&words, "FROM") else { return Ok(words) };
        match source {
            Some(table) => {
                words[from.start] = Word::of(&aliased(&with_origin(&table.spec.name), &words[from.clone()]))
            }
            None => self.gate(&mut words, from)?,
        }
        Ok(words)
    }

    fn subqueries(&mut self, words: &mut [Word]) -> Result<()> {
        for word in words {
            match &mut word.group {
                Some(group) if is_query(group) => *word = Word::of(&format!("({})", self.query(group)?)),
                Some(group) => self.subqueries(group)?,
                None => {}
            }
        }
        Ok(())
    }

    fn current_watermark(&self, words: &mut [Word], source: Option<&TableDef>) -> Result<()> {
        let Some(place) = find_within(words, &["CURRENT_WATERMARK"]).map(|word| word.place) else {
            return Ok(());
        };
        let time = source.and_then(|table| Some(&table.columns[table.event_time.as_ref()?.column]));
        if time.is_none() && self.order.reads_kafka() {
            return Err(refusal(place, "this would depend on how fast each Kafka partition is read"));
        }
        edit_calls(words, &mut |name, arguments| {
            if name.is("CURRENT_WATERMARK") {
                *name = Word::of(&match time {
                    Some(time) => format!(
                        "CAST(CASE WHEN `$watermark` > {} THEN TO_TIMESTAMP_LTZ(`$watermark`, 3) END AS {})",
                        i64::MIN + 1,
                        flink_type(&time.value.data_type)
                    ),
                    // Flink is given the watermark less a millisecond.
                    None => {
                        format!("(CURRENT_WATERMARK({}) + INTERVAL '0.001' SECOND)", text(arguments.inside()))
                    }
                });
                *arguments = Word::of("");
            }
        });
        Ok(())
    }

    /// If the `SELECT` aggregates windows, it is made to read its rows through a gate.
    fn gate(&mut self, words: &mut [Word], from: Range<usize>) -> Result<()> {
        let (name, group) = (self.next_name("gate"), clause(words, "GROUP"));
        let Some(step) = self.unmatched.front().copied().filter(|_| group.is_some() || is_distinct(words))
        else {
            return Ok(());
        };
        let operation = &self.outline.planner.plan.steps[step].operation;
        let Operation::Aggregate { windows: Windowing::Grid(windows), .. } = operation else { return Ok(()) };
        let alias = words[from.clone()].last().and_then(|word| word.name.clone());
        let older_time = group.and_then(|group| {
            call(&mut words[group], WINDOWS)?.split(|word| word.is(",")).next()?.last()?.name.clone()
        });
        let (data, time) = match (older_time, call(&mut words[from.clone()], WINDOWS)) {
            (None, Some(arguments)) => {
                let time = call(arguments, &["DESCRIPTOR"]).and_then(|time| time.last()?.name.clone());
                let start =
                    find(arguments, "DATA").filter(|&at| arguments[at + 1].is("=>")).map_or(0, |at| at + 2);
                let len = find(&arguments[start..], ",").unwrap_or(arguments.len() - start);
                let gated = Word::of(&format!("TABLE {}", quoted(&name)));
                (arguments.splice(start..start + len, [gated]).next_back(), time)
            }
            (time @ Some(_), None) => {
                let gated = Word::of(&aliased(&name, &words[from.clone()]));
                (Some(std::mem::replace(&mut words[from.start], gated)), time)
            }
            _ => (None, None),
        };
        let Some((data, time)) = data.zip(time) else { return Ok(()) };
        self.unmatched.pop_front();

        let table = data.name.as_ref().filter(|name| self.table(name).is_some());
        let mut sql = format!(
            "SELECT * FROM {}",
            table.map_or(text(std::slice::from_ref(&data)), |table| quoted(&with_origin(table)))
        );
        sql.extend(alias.or(data.name).map(|alias| format!(" AS {}", quoted(&alias))));
        // A row that the query would not have used is not late.
        let filter = clause(words, "WHERE").map(|filter| text(&words[filter]));
        let needs_windows = |filter: &str| WINDOW_COLUMNS.iter().any(|&column| filter.contains(column));
        sql.extend(filter.filter(|filter| !needs_windows(filter)).map(|filter| format!(" WHERE {filter}")));
        edit_calls(words, &mut |function, arguments| {
            if function.is_any(&["FIRST_VALUE", "LAST_VALUE"]) {
                *function =
                    Word::of(&format!("PLIMSOLL_{}", text(std::slice::from_ref(function)).to_uppercase()));
                arguments.group.iter_mut().for_each(|group| group.insert(0, Word::of("`$order`, ")));
            }
        });
        let is_used = self.order.is_used(step);
        let is_shuffled = self.order.reads_kafka() || self.follows_parallel_files(step);
        let (Windows::Hop { slide: step, size, offset } | Windows::Cumulate { step, size, offset }) =
            *windows;
        self.add(json!({
            "kind": "gate", "name": name, "sql": sql, "time": time, "operator": format!("window {windows}"),
            "step_ms": step, "size_ms": size, "offset_ms": offset,
            "cumulates": matches!(windows, Windows::Cumulate { .. }),
            "is_ordered": goes_by_arrival(operation), "is_shuffled": is_shuffled,
            "is_used": is_used,
        }));
        Ok(())
    }

    fn follows_parallel_files(&self, step: usize) -> bool {
        let step = &self.outline.planner.plan.steps[step];
        let Operation::Scan(table) = &step.operation else {
            return step.inputs.iter().any(|&input| self.follows_parallel_files(input));
        };
        let mut sources = self.translation.steps.iter();
        sources.any(|source| source["table"] == table.spec.name && source["is_serial"] == false)
    }

    /// Returns the query of the sorted rows.
    fn sort(&mut self, mut select: Vec<Word>, terms: &[Word], has_origin: bool) -> Result<String> {
        let steps = &self.outline.planner.plan.steps;
        let found =
            self.unmatched.pop_front().and_then(|step| Some((step, &steps[step], steps.get(step + 1)?)));
        let (Some((step, sort, result)), Some(from)) = (found, clause(&select, "FROM")) else {
            return Err(refusal(self.place, "this form of ORDER BY is not supported"));
        };
        let (Operation::Sort { time, then_by }, Operation::Calc { values, .. }) =
            (&sort.operation, &result.operation)
        else {
            return Err(refusal(self.place, "a window function and its GROUP BY must be in one SELECT"));
        };
        let mut hidden = if has_origin { format!(", {ORIGIN} ") } else { String::new() };
        let mut terms = terms.split(|word| word.is(",")).enumerate();
        // A term is a result's place, or else it is selected as well.
        let mut column = |held: usize| -> Value {
            let (number, term) = terms.next().unwrap_or_default();
            let term = term.split(|word| word.is_any(&["ASC", "DESC", "NULLS"])).next().unwrap_or_default();
            let is_result = |(value, result): (&BoundExpr, &Column)| {
                let is_named = matches!(term, [name] if name.name.as_ref() == Some(&result.name));
                value.as_column() == Some(held) || is_named
            };
            let place = text(term).parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            place.or(values.iter().zip(&result.columns).position(is_result)).map(Value::from).unwrap_or_else(
                || {
                    hidden += &format!(", {} AS `$key{number}` ", text(term));
                    format!("$key{number}").into()
                },
            )
        };
        let time = column(*time);
        let then_by = then_by.iter().map(|&(held, direction)| {
            json!({"column": column(held), "descending": direction.descending, "nulls_last": direction.nulls_last})
        });
        let then_by: Vec<_> = then_by.collect();
        select.insert(from.start - 1, Word::of(&hidden));

        let ties: Option<Vec<Value>> = match self.order.is_kept(sort.inputs[0]) {
            true => None,
            // Here the next row comes from the partition with the lowest watermark, ties by name.
            false if has_origin => Some(["$watermark", "$input", "$position"].map(Value::from).into()),
            false => self.order.window_keys(step + 1).map(|keys| keys.into_iter().map(Value::from).collect()),
        };
        self.order.total_sorts.extend(ties.is_some().then_some(step));
        let ties: Vec<_> = ties.iter().flatten().map(|column| json!({"column": column})).collect();
        let name = self.next_name("sort");
        self.add(json!({
            "kind": "sort", "name": name, "sql": text(&select), "operator": "sort",
            "time": time, "then_by": then_by, "ties": ties, "is_used": self.order.is_used(step),
            "event_time": result.columns.iter().position(|column| column.role.is_event_time()),
        }));
        Ok(format!("SELECT * FROM {}", quoted(&name)))
    }
}

/// `view`, to stand for the first word of a `FROM` clause under the name by which the query knows that.
fn aliased(view: &str, from: &[Word]) -> String {
    match from {
        [Word { name: Some(own), .. }] => format!("{} AS {}", quoted(view), quoted(own)),
        _ => quoted(view),
    }
}
