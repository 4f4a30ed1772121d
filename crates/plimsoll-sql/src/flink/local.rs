//! The statements that mean something only here, and would reach Flink as text that it reads otherwise.

use sqlparser::tokenizer::Location;

use super::refusal;
use crate::error::Result;
use crate::job::Outline;
use crate::syntax::{IfTaken, Script, Statement};

pub(super) fn refuse_local_syntax(sql: &str, outline: &Outline) -> Result<()> {
    let Script { hints, .. } = Script::new(sql)?;
    let statements = outline.statements.iter().filter_map(|(place, statement)| {
        let construct = match statement {
            Statement::CreateTable(_, Some(_), _) => "CREATE TABLE ... AS",
            Statement::CreateTable(table, ..) if table.like.is_some() => "CREATE TABLE ... LIKE",
            Statement::CreateTable(table, ..) if table.name.value.contains('.') => "a database's name",
            Statement::CreateTable(.., IfTaken::Replaces)
            | Statement::CreateView { if_taken: IfTaken::Replaces, .. } => "OR REPLACE",
            Statement::CreateFunction(..) => "a function in SQL",
            Statement::Alter(..) | Statement::RenameView(..) => "ALTER",
            Statement::Drop { name, .. } if is_defined_before(outline, &name.value, place.start) => "DROP",
            Statement::Insert(insert) if !insert.fixed.is_empty() => "INSERT with PARTITION",
            Statement::Show(_) | Statement::Describe(_) | Statement::Explain(_) => {
                "SHOW, DESCRIBE or EXPLAIN"
            }
            _ => return None,
        };
        Some((*place, construct))
    });
    let mut constructs = statements.chain(hints.iter().map(|hint| (hint.span, "an OPTIONS hint")));
    constructs
        .next()
        .map_or(Ok(()), |(place, construct)| Err(refusal(place, &format!("{construct} is not supported"))))
}

fn is_defined_before(outline: &Outline, name: &str, start: Location) -> bool {
    outline.statements.iter().filter(|(place, _)| place.start < start).any(|(_, statement)| match statement {
        Statement::CreateTable(table, ..) => table.name.value == name,
        Statement::CreateView { name: own, .. } => own.value == name,
        _ => false,
    })
}
