//! A table's declaration that is made from another's: by `LIKE`, by `ALTER TABLE`, or by a hint.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, visit_expressions_mut};

use super::Setting;
use super::ddl::{Alteration, ColumnDef, ColumnKind, CreateTable, Like, Schema};
use super::walk::has_part;
use crate::error::{Result, SqlError};

fn place_of(columns: &[ColumnDef], name: &Ident) -> Option<usize> {
    columns.iter().position(|column| column.name.value == name.value)
}

fn unknown(name: &Ident) -> SqlError {
    SqlError::new(name.span, format!("unknown column `{}`", name.value))
}

impl Schema {
    /// Adds `more`. `overwrites` says which kinds of part, by the names that `LIKE` has for them, may be there already.
    fn extend(&mut self, more: &Self, overwrites: impl Fn(&str) -> bool) -> Result<()> {
        let taken =
            |name: &Ident, what: &str| Err(SqlError::new(name.span, format!("the table already has {what}")));
        for column in &more.columns {
            match place_of(&self.columns, &column.name) {
                None => self.columns.push(column.clone()),
                Some(place) if overwrites(self.columns[place].part()) => self.columns[place] = column.clone(),
                Some(_) => return taken(&column.name, &format!("a column `{}`", column.name.value)),
            }
        }
        for (name, after) in &more.placed {
            let column = self.columns.remove(place_of(&self.columns, name).ok_or_else(|| unknown(name))?);
            let after =
                after.as_ref().map(|after| place_of(&self.columns, after).ok_or_else(|| unknown(after)));
            self.columns.insert(after.transpose()?.map_or(0, |place| place + 1), column);
        }
        match (&self.watermark, &more.watermark) {
            (Some(_), Some((name, _))) if !overwrites("WATERMARKS") => return taken(name, "a watermark"),
            (_, watermark) => self.watermark = watermark.clone().or(self.watermark.take()),
        }
        match (self.primary_key.is_empty(), more.primary_key.first()) {
            (false, Some(name)) if !overwrites("CONSTRAINTS") => return taken(name, "a primary key"),
            (_, Some(_)) => self.primary_key.clone_from(&more.primary_key),
            (_, None) => {}
        }
        Ok(())
    }
}

impl ColumnDef {
    fn part(&self) -> &'static str {
        match self.kind {
            ColumnKind::Physical { .. } => "COLUMNS",
            ColumnKind::Computed(_) => "GENERATED",
            ColumnKind::Metadata { .. } => "METADATA",
        }
    }
}

impl CreateTable {
    /// This declaration, with what it takes from `base` written out.
    pub fn like(&self, Like { rules, .. }: &Like, base: &Self) -> Result<Self> {
        let manner = |part: &str| {
            let rule = |of: &str| rules.iter().rfind(|rule| rule.1 == of).map(|rule| rule.0);
            let usual = if part == "OPTIONS" { "OVERWRITING" } else { "INCLUDING" };
            rule(part).or(rule("ALL")).filter(|_| part != "COLUMNS").unwrap_or(usual)
        };
        let (keeps, mut table) = (|part: &str| manner(part) != "EXCLUDING", base.clone());
        table.schema.columns.retain(|column| keeps(column.part()));
        table.schema.watermark.take_if(|_| !keeps("WATERMARKS"));
        table.schema.primary_key.retain(|_| keeps("CONSTRAINTS"));
        table.partitioned_by.retain(|_| keeps("PARTITIONS") && self.partitioned_by.is_empty());
        table.partitioned_by.extend(self.partitioned_by.iter().cloned());
        table.options.retain(|_| keeps("OPTIONS"));
        let is_taken = |own: &&Setting| table.options.iter().any(|other| other.key == own.key);
        if let Some(own) = self.options.iter().find(is_taken).filter(|_| manner("OPTIONS") == "INCLUDING") {
            return Err(SqlError::new(
                own.span,
                format!("the table already has '{}'; write OVERWRITING OPTIONS", own.key),
            ));
        }
        table.schema.extend(&self.schema, |part| manner(part) == "OVERWRITING")?;
        Ok(Self { name: self.name.clone(), like: None, ..table.with_options(&self.options) })
    }

    /// The later of two equal keys counts.
    pub fn with_options(mut self, options: &[Setting]) -> Self {
        self.options.extend_from_slice(options);
        self
    }

    pub fn altered(mut self, alteration: &Alteration) -> Result<Self> {
        match alteration {
            Alteration::Add(more) => self.schema.extend(more, |_| false)?,
            Alteration::Modify(more) => {
                let is_new = |column: &&ColumnDef| place_of(&self.schema.columns, &column.name).is_none();
                more.columns.iter().find(is_new).map_or(Ok(()), |column| Err(unknown(&column.name)))?;
                self.schema.extend(more, |_| true)?
            }
            Alteration::DropColumns(names) => {
                for name in names {
                    self.schema
                        .columns
                        .remove(place_of(&self.schema.columns, name).ok_or_else(|| unknown(name))?);
                }
            }
            Alteration::DropWatermark => self.schema.watermark = None,
            Alteration::DropPrimaryKey => self.schema.primary_key.clear(),
            Alteration::Rename(name) => self.name = name.clone(),
            Alteration::RenameColumn(old, new) => {
                place_of(&self.schema.columns, old).ok_or_else(|| unknown(old))?;
                let rename = |name: &mut Ident| {
                    _ = (name.value == old.value).then(|| name.value.clone_from(&new.value))
                };
                let Schema { columns, watermark, primary_key, .. } = &mut self.schema;
                let computed = columns.iter_mut().filter_map(|column| {
                    if let ColumnKind::Computed(expr) = &mut column.kind { Some(&mut **expr) } else { None }
                });
                for expr in computed.chain(watermark.iter_mut().map(|(_, expr)| expr)) {
                    has_part(&[expr], |_| false).then(SqlError::too_deep).map_or(Ok(()), Err)?;
                    _ = visit_expressions_mut(expr, |part| {
                        if let Expr::Identifier(name) = part {
                            rename(name);
                        }
                        ControlFlow::<()>::Continue(())
                    });
                }
                let names = columns
                    .iter_mut()
                    .map(|column| &mut column.name)
                    .chain(watermark.iter_mut().map(|(name, _)| name));
                names.chain(primary_key).chain(&mut self.partitioned_by).for_each(rename);
            }
            Alteration::Set(options) => return Ok(self.with_options(options)),
            Alteration::Reset(keys) => self.options.retain(|option| !keys.contains(&option.key)),
        }
        Ok(self)
    }
}
