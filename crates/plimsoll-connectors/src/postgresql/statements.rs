//! Finds a table in the server's catalogue, and words the statements that write it.
//!
//! Each takes one parameter: a JSON array of rows.

use std::collections::BTreeMap;

use arrow::datatypes::Field;

use super::Target;
use super::link::{Failure, Link};
use super::shape::{Attribute, Shape};

const FIND_TABLE: &str = "SELECT oid::text, relnamespace::regnamespace::text, quote_ident(relname)
    FROM pg_catalog.pg_class WHERE oid = to_regclass($1)";

pub(super) struct Statements {
    /// The table's, quoted.
    pub schema: String,
    pub insert: String,
    /// Absent without a key.
    pub delete: Option<String>,
    /// Reads the values as `insert` does, and writes nothing.
    pub read: String,
    /// The server's names for the job's columns.
    pub written: Vec<String>,
    /// By the job's names.
    pub respelled: BTreeMap<String, Shape>,
}

struct Column {
    /// In the job, and so in the rows. Both names are quoted.
    ours: String,
    theirs: String,
    read_as: String,
    /// What it is called once it has been read, since its name could be any.
    alias: String,
    value: String,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn list<'a>(columns: impl IntoIterator<Item = &'a Column>, word: impl Fn(&Column) -> String) -> String {
    columns.into_iter().map(word).collect::<Vec<_>>().join(", ")
}

impl Column {
    fn new(index: usize, field: &Field, attribute: &Attribute, shape: &Shape) -> Self {
        let (alias, their_type) = (format!("c{index}"), &attribute.type_name);
        let (read_as, value) = match shape {
            Shape::Document => ("text".into(), format!("given.{alias}::{their_type}")),
            _ => (their_type.clone(), format!("given.{alias}")),
        };
        Self { ours: quoted(field.name()), theirs: quoted(&attribute.name), read_as, alias, value }
    }
}

fn given<'a>(columns: impl IntoIterator<Item = &'a Column> + Clone) -> String {
    format!(
        "ROWS FROM (json_to_recordset($1::json) AS ({})) WITH ORDINALITY AS given ({}, place)",
        list(columns.clone(), |column| format!("{} {}", column.ours, column.read_as)),
        list(columns, |column| column.alias.clone()),
    )
}

/// The name is read as SQL, as on Flink, and failing that letter for letter.
fn find_table(link: &Link, target: &Target) -> Result<[String; 3], Failure> {
    let find = |name: &str| {
        link.run("BEGIN")?;
        if let Some(path) = &target.server.search_path {
            link.query("SELECT set_config('search_path', $1, true)", &[path])?;
        }
        let found = link.texts(FIND_TABLE, &[name]);
        link.run("ROLLBACK")?;
        match found {
            // It is no name in SQL, or has too many parts.
            Err(failure) if failure.is_of("4260") || failure.is_of("0A") => Ok(None),
            found => found.map(|mut found| found.pop()),
        }
    };
    match find(&target.table)? {
        Some(table) => Ok(table),
        None => find(&quoted(&target.table))?.ok_or_else(|| {
            Failure::lasting(format!("database {} has no such table", target.server.database))
        }),
    }
}

impl Statements {
    pub fn for_table(link: &Link, target: &Target) -> Result<Self, Failure> {
        let [id, schema, name] = find_table(link, target)?;
        let (table, found) = (format!("{schema}.{name}"), Attribute::list(link, &id)?);
        let (mut columns, mut written, mut respelled) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (index, field) in target.columns.iter().enumerate() {
            let attribute = &found[Attribute::find(&found, field, "the table has no column")?];
            let shape = Shape::of(link, field.data_type(), &attribute.type_id, target.zone, field.name())?;
            columns.push(Column::new(index, field, attribute, &shape));
            written.push(attribute.name.clone());
            respelled.extend(shape.needs_respelling().then(|| (field.name().clone(), shape)));
        }
        let (theirs, value) =
            (|column: &Column| column.theirs.clone(), |column: &Column| column.value.clone());
        let into = format!("INSERT INTO {table} ({})", list(&columns, theirs));
        let values = format!("{} FROM {}", list(&columns, value), given(&columns));
        let read = format!("SELECT {values}");
        if target.key.is_empty() {
            return Ok(Self {
                schema,
                insert: format!("{into} {read}"),
                delete: None,
                read,
                written,
                respelled,
            });
        }

        let key: Vec<_> = target.key.iter().map(|&index| &columns[index]).collect();
        let (key_names, key_values) = (list(key.iter().copied(), theirs), list(key.iter().copied(), value));
        let others =
            (0..columns.len()).filter(|index| !target.key.contains(index)).map(|index| &columns[index]);
        let action = match list(others, |column| format!("{0} = EXCLUDED.{0}", column.theirs)) {
            changes if changes.is_empty() => "NOTHING".into(),
            changes => format!("UPDATE SET {changes}"),
        };
        // Keys that differ here may be one on the server, which would refuse to write it twice.
        let insert = format!(
            "{into} SELECT DISTINCT ON ({key_values}) {values} ORDER BY {key_values}, given.place DESC \
             ON CONFLICT ({key_names}) DO {action}"
        );
        let delete = format!(
            "DELETE FROM {table} WHERE ({key_names}) IN (SELECT {key_values} FROM {})",
            given(key.iter().copied()),
        );
        Ok(Self { schema, insert, delete: Some(delete), read, written, respelled })
    }
}
