//! The statements of a job.

use arrow::datatypes::DataType;
use sqlparser::ast::{Expr, Ident, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::data_type::data_type;
use super::ddl::{self, Alteration, CreateTable};
use super::{
    Setting, expect, expect_words, expected, list, name, setting, string, table_name, take_one_of, take_words,
};
use crate::error::{Result, SqlError};

/// What a definition does if its name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfTaken {
    Fails,
    IsSkipped,
    Replaces,
}

/// A function that is an expression of its parameters.
#[derive(Clone)]
pub(crate) struct FunctionDef {
    pub name: Ident,
    pub parameters: Vec<(Ident, DataType)>,
    pub result: Option<DataType>,
    pub body: Expr,
}

pub(crate) struct Insert {
    pub table: Ident,
    pub columns: Vec<Ident>,
    /// The values that `PARTITION (...)` gives.
    pub fixed: Vec<(Ident, Expr)>,
    pub query: Box<Query>,
    pub overwrites: bool,
}

pub(crate) enum Statement {
    /// With the query of `CREATE TABLE ... AS`.
    CreateTable(Box<CreateTable>, Option<Box<Query>>, IfTaken),
    CreateView {
        name: Ident,
        columns: Vec<Ident>,
        query: Box<Query>,
        if_taken: IfTaken,
    },
    CreateFunction(Box<FunctionDef>, IfTaken),
    Alter(Ident, Box<Alteration>),
    RenameView(Ident, Ident),
    /// `kind` is `TABLE`, `VIEW` or `FUNCTION`.
    Drop {
        kind: &'static str,
        name: Ident,
        if_exists: bool,
    },
    Set(Setting),
    /// With no key, all of them.
    Reset(Option<String>),
    Insert(Insert),
    Select(Box<Query>),
    /// `TABLES`, `VIEWS` or `FUNCTIONS`.
    Show(&'static str),
    Describe(Ident),
    Explain(Box<Query>),
    /// It is about the one catalog and the one database that there are.
    Nothing,
}

fn column_names(parser: &mut Parser) -> Result<Vec<Ident>> {
    match parser.peek_tokens() {
        [Token::LParen, Token::Word(_), Token::Comma | Token::RParen] => list(parser, name),
        _ => Ok(Vec::new()),
    }
}

fn function(parser: &mut Parser) -> Result<FunctionDef> {
    let own_name = name(parser)?;
    if parser.peek_token_ref().token != Token::LParen {
        let message = "a function in Java or Python is not supported; write it in SQL, as in \
                       CREATE FUNCTION twice(n INT) RETURN 2 * n";
        return Err(SqlError::new(own_name.span, message));
    }
    let parameters = match parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        true => Vec::new(),
        false => list(parser, |parser| Ok((name(parser)?, data_type(parser)?)))?,
    };
    let result = take_words(parser, &["RETURNS"]).then(|| data_type(parser)).transpose()?;
    take_one_of(parser, &["RETURN", "AS"]).ok_or_else(|| expected(parser, "RETURN"))?;
    Ok(FunctionDef { name: own_name, parameters, result, body: parser.parse_expr()? })
}

fn create(parser: &mut Parser, replaces: bool) -> Result<Statement> {
    take_one_of(parser, &["TEMPORARY SYSTEM", "TEMPORARY"]);
    let kind = take_one_of(parser, &["TABLE", "VIEW", "FUNCTION", "DATABASE"]);
    let kind = kind.ok_or_else(|| expected(parser, "TABLE, VIEW or FUNCTION"))?;
    let if_taken = match take_words(parser, &["IF", "NOT", "EXISTS"]) {
        true => IfTaken::IsSkipped,
        false if replaces => IfTaken::Replaces,
        false => IfTaken::Fails,
    };
    Ok(match kind {
        "TABLE" => {
            let table = ddl::create_table(parser)?.into();
            Statement::CreateTable(
                table,
                take_words(parser, &["AS"]).then(|| parser.parse_query()).transpose()?,
                if_taken,
            )
        }
        "VIEW" => {
            let (name, columns) = (table_name(parser)?, column_names(parser)?);
            ddl::skip_comment(parser)?;
            expect_words(parser, &["AS"])?;
            Statement::CreateView { name, columns, query: parser.parse_query()?, if_taken }
        }
        "FUNCTION" => Statement::CreateFunction(function(parser)?.into(), if_taken),
        // A database is no more than the first part of a table's name.
        _ => name(parser).and_then(|_| ddl::skip_comment(parser)).map(|()| Statement::Nothing)?,
    })
}

fn insert(parser: &mut Parser) -> Result<Insert> {
    let overwrites = take_words(parser, &["OVERWRITE"]);
    if !take_words(parser, &["INTO"]) && !overwrites {
        return Err(expected(parser, "INTO or OVERWRITE"));
    }
    let (table, columns) = (table_name(parser)?, column_names(parser)?);
    let value = |parser: &mut Parser| {
        let column = name(parser)?;
        expect(parser, Token::Eq)?;
        Ok((column, parser.parse_expr()?))
    };
    let fixed = if take_words(parser, &["PARTITION"]) { list(parser, value)? } else { Vec::new() };
    let columns = if columns.is_empty() { column_names(parser)? } else { columns };
    Ok(Insert { table, columns, fixed, query: parser.parse_query()?, overwrites })
}

pub(super) fn statement(parser: &mut Parser) -> Result<Statement> {
    let span = parser.peek_token_ref().span;
    let nothing =
        ["USE CATALOG default_catalog", "USE default_catalog . default_database", "USE default_database"];
    if take_one_of(parser, &nothing).is_some() {
        return Ok(Statement::Nothing);
    }
    if let Some(words) =
        take_one_of(parser, &["CREATE CATALOG", "USE", "ADD JAR", "LOAD MODULE", "CREATE MODEL"])
    {
        let message = format!(
            "{words} is not supported: there are no catalogs and no Java, and a job declares its own tables"
        );
        return Err(SqlError::new(span, message));
    }
    if parser.peek_one_of_keywords(&[Keyword::SELECT, Keyword::WITH, Keyword::VALUES]).is_some()
        || parser.peek_token_ref().token == Token::LParen
    {
        return Ok(Statement::Select(parser.parse_query()?));
    }
    let starts = [
        "CREATE OR REPLACE",
        "CREATE",
        "ALTER TABLE",
        "DROP",
        "SET",
        "RESET",
        "INSERT",
        "EXECUTE INSERT",
        "DESCRIBE",
        "DESC",
        "SHOW COLUMNS FROM",
        "SHOW COLUMNS IN",
        "SHOW",
        "REPLACE",
        "ALTER VIEW",
        "EXPLAIN PLAN FOR",
        "EXPLAIN",
    ];
    let wanted = "SELECT, INSERT, CREATE, ALTER TABLE, DROP, SET, SHOW or DESCRIBE";
    Ok(match take_one_of(parser, &starts).ok_or_else(|| expected(parser, wanted))? {
        words @ ("CREATE" | "CREATE OR REPLACE" | "REPLACE") => create(parser, words != "CREATE")?,
        "ALTER TABLE" => Statement::Alter(table_name(parser)?, ddl::alteration(parser)?.into()),
        "ALTER VIEW" => match (table_name(parser)?, take_words(parser, &["RENAME", "TO"])) {
            (name, true) => Statement::RenameView(name, table_name(parser)?),
            (name, false) => {
                expect_words(parser, &["AS"])?;
                Statement::CreateView {
                    name,
                    columns: Vec::new(),
                    query: parser.parse_query()?,
                    if_taken: IfTaken::Replaces,
                }
            }
        },
        "EXPLAIN" | "EXPLAIN PLAN FOR" if take_words(parser, &["INSERT"]) => {
            Statement::Explain(insert(parser)?.query)
        }
        "EXPLAIN" | "EXPLAIN PLAN FOR" => Statement::Explain(parser.parse_query()?),
        "DROP" => {
            take_one_of(parser, &["TEMPORARY SYSTEM", "TEMPORARY"]);
            let kind = take_one_of(parser, &["TABLE", "VIEW", "FUNCTION"]);
            let kind = kind.ok_or_else(|| expected(parser, "TABLE, VIEW or FUNCTION"))?;
            Statement::Drop {
                kind,
                if_exists: take_words(parser, &["IF", "EXISTS"]),
                name: table_name(parser)?,
            }
        }
        "SET" => Statement::Set(setting(parser)?),
        "RESET" => {
            let has_key = !matches!(parser.peek_token_ref().token, Token::SemiColon | Token::EOF);
            Statement::Reset(has_key.then(|| string(parser)).transpose()?)
        }
        "INSERT" | "EXECUTE INSERT" => Statement::Insert(insert(parser)?),
        "SHOW" => {
            let what = take_one_of(parser, &["TABLES", "VIEWS", "FUNCTIONS"]);
            Statement::Show(what.ok_or_else(|| expected(parser, "TABLES, VIEWS, FUNCTIONS or COLUMNS FROM"))?)
        }
        _ => Statement::Describe(table_name(parser)?),
    })
}
