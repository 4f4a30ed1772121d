//! `CREATE TABLE` and `ALTER TABLE`.

use arrow::datatypes::DataType;
use sqlparser::ast::{Expr, Ident};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::data_type::data_type;
use super::{
    Setting, expect_words, expected, list, name, setting, string, table_name, take_one_of, take_words,
};
use crate::error::{Result, SqlError};

#[derive(Clone)]
pub(crate) struct CreateTable {
    pub name: Ident,
    pub schema: Schema,
    pub partitioned_by: Vec<Ident>,
    pub options: Vec<Setting>,
    pub like: Option<Like>,
}

#[derive(Clone, Default)]
pub(crate) struct Schema {
    pub columns: Vec<ColumnDef>,
    pub watermark: Option<(Ident, Expr)>,
    pub primary_key: Vec<Ident>,
    /// Columns that `ALTER TABLE` puts after another, or first.
    pub placed: Vec<(Ident, Option<Ident>)>,
}

#[derive(Clone)]
pub(crate) struct ColumnDef {
    pub name: Ident,
    pub kind: ColumnKind,
}

#[derive(Clone)]
pub(crate) enum ColumnKind {
    Physical { data_type: DataType, nullable: bool },
    Computed(Box<Expr>),
    Metadata { data_type: DataType, key: String, is_virtual: bool },
}

#[derive(Clone)]
pub(crate) struct Like {
    pub table: Ident,
    /// Each `INCLUDING`, `EXCLUDING` or `OVERWRITING`, and of what.
    pub rules: Vec<(&'static str, &'static str)>,
}

pub(crate) enum Alteration {
    Add(Schema),
    Modify(Schema),
    DropColumns(Vec<Ident>),
    DropWatermark,
    DropPrimaryKey,
    Rename(Ident),
    RenameColumn(Ident, Ident),
    Set(Vec<Setting>),
    Reset(Vec<String>),
}

impl Schema {
    fn read_element(&mut self, parser: &mut Parser) -> Result<()> {
        let span = parser.peek_token_ref().span;
        let mut set_key = |parser: &mut Parser, key: Vec<Ident>| {
            expect_words(parser, &["NOT", "ENFORCED"])?;
            let had_none = std::mem::replace(&mut self.primary_key, key).is_empty();
            if had_none { Ok(()) } else { Err(SqlError::new(span, "a table has one primary key at most")) }
        };
        if take_words(parser, &["CONSTRAINT"]) {
            name(parser)?;
        }
        if take_words(parser, &["PRIMARY", "KEY"]) {
            let key = list(parser, name)?;
            return set_key(parser, key);
        }
        if !take_words(parser, &["WATERMARK", "FOR"]) {
            let column = column(parser)?;
            if take_words(parser, &["CONSTRAINT"]) {
                name(parser)?;
            }
            if take_words(parser, &["PRIMARY", "KEY"]) {
                set_key(parser, vec![column.name.clone()])?;
            }
            skip_comment(parser)?;
            if let Some(place) = take_one_of(parser, &["FIRST", "AFTER"]) {
                self.placed
                    .push((column.name.clone(), (place == "AFTER").then(|| name(parser)).transpose()?));
            }
            self.columns.push(column);
            return Ok(());
        }
        let column = name(parser)?;
        expect_words(parser, &["AS"])?;
        match self.watermark.replace((column, parser.parse_expr()?)) {
            Some(_) => Err(SqlError::new(span, "a table has one watermark at most")),
            None => Ok(()),
        }
    }
}

fn starts_list(parser: &Parser) -> bool {
    parser.peek_token_ref().token == Token::LParen
}

/// One item, or several in parentheses.
fn items<T>(parser: &mut Parser, mut item: impl FnMut(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    if starts_list(parser) { list(parser, item) } else { Ok(vec![item(parser)?]) }
}

fn schema(parser: &mut Parser) -> Result<Schema> {
    let mut schema = Schema::default();
    items(parser, |parser| schema.read_element(parser)).map(|_| schema)
}

/// Buckets say how a service spreads a table, which no connector here decides.
fn skip_distribution(parser: &mut Parser) -> Result<()> {
    if take_words(parser, &["DISTRIBUTED"]) {
        if take_one_of(parser, &["BY HASH", "BY RANGE", "BY"]).is_some() {
            list(parser, name)?;
        }
        if take_words(parser, &["INTO"]) {
            parser.parse_literal_uint()?;
            expect_words(parser, &["BUCKETS"])?;
        }
    }
    Ok(())
}

fn like(parser: &mut Parser) -> Result<Like> {
    let (table, mut rules) = (table_name(parser)?, Vec::new());
    if parser.consume_token(&Token::LParen) {
        while !parser.consume_token(&Token::RParen) {
            let manner = take_one_of(parser, &["INCLUDING", "EXCLUDING", "OVERWRITING"]);
            let manner = manner.ok_or_else(|| expected(parser, "INCLUDING, EXCLUDING or OVERWRITING"))?;
            let parts = [
                "ALL",
                "CONSTRAINTS",
                "DISTRIBUTION",
                "GENERATED",
                "METADATA",
                "OPTIONS",
                "PARTITIONS",
                "WATERMARKS",
            ];
            rules.push((
                manner,
                take_one_of(parser, &parts).ok_or_else(|| expected(parser, &parts.join(", ")))?,
            ));
        }
    }
    Ok(Like { table, rules })
}

pub(super) fn create_table(parser: &mut Parser) -> Result<CreateTable> {
    let own_name = table_name(parser)?;
    let schema = if starts_list(parser) { schema(parser)? } else { Schema::default() };
    skip_comment(parser)?;
    skip_distribution(parser)?;
    let partitioned_by =
        if take_words(parser, &["PARTITIONED", "BY"]) { list(parser, name)? } else { Vec::new() };
    let has_options =
        take_words(parser, &["WITH"]) && !parser.consume_tokens(&[Token::LParen, Token::RParen]);
    let options = if has_options { list(parser, setting)? } else { Vec::new() };
    let like = take_words(parser, &["LIKE"]).then(|| like(parser)).transpose()?;
    Ok(CreateTable { name: own_name, schema, partitioned_by, options, like })
}

pub(super) fn alteration(parser: &mut Parser) -> Result<Alteration> {
    let starts = [
        "ADD",
        "MODIFY",
        "DROP WATERMARK",
        "DROP PRIMARY KEY",
        "DROP",
        "RENAME TO",
        "RENAME",
        "SET",
        "RESET",
    ];
    Ok(match take_one_of(parser, &starts).ok_or_else(|| expected(parser, &starts.join(", ")))? {
        "ADD" => Alteration::Add(schema(parser)?),
        "MODIFY" => Alteration::Modify(schema(parser)?),
        "DROP WATERMARK" => Alteration::DropWatermark,
        "DROP PRIMARY KEY" => Alteration::DropPrimaryKey,
        "DROP" => Alteration::DropColumns(items(parser, name)?),
        "RENAME TO" => Alteration::Rename(table_name(parser)?),
        "RENAME" => Alteration::RenameColumn(
            name(parser)?,
            expect_words(parser, &["TO"]).and_then(|()| name(parser))?,
        ),
        "SET" => Alteration::Set(list(parser, setting)?),
        _ => Alteration::Reset(list(parser, string)?),
    })
}

fn column(parser: &mut Parser) -> Result<ColumnDef> {
    let name = name(parser)?;
    let kind = if take_words(parser, &["AS"]) {
        ColumnKind::Computed(Box::new(parser.parse_expr()?))
    } else {
        let data_type = data_type(parser)?;
        let nullable = take_words(parser, &["NULL"]) || !take_words(parser, &["NOT", "NULL"]);
        if take_words(parser, &["METADATA"]) {
            let key = if take_words(parser, &["FROM"]) { string(parser)? } else { name.value.clone() };
            ColumnKind::Metadata { data_type, key, is_virtual: take_words(parser, &["VIRTUAL"]) }
        } else {
            ColumnKind::Physical { data_type, nullable }
        }
    };
    Ok(ColumnDef { name, kind })
}

pub(super) fn skip_comment(parser: &mut Parser) -> Result<()> {
    if take_words(parser, &["COMMENT"]) { string(parser).map(drop) } else { Ok(()) }
}
