//! Parses a job into statements. Queries and expressions are sqlparser's; Flink's DDL is parsed here.

mod data_type;
mod ddl;
pub(crate) mod rewrite;

use sqlparser::ast::{Expr, Ident, Query};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, Whitespace};

pub(crate) use self::data_type::{Size, data_type_of, size_of_type, type_named};
pub(crate) use self::ddl::{ColumnDef, ColumnKind, CreateTable};
use crate::error::{Result, SqlError};

const MAX_JOB_BYTES: usize = 4 << 20;
const MAX_TOKENS: usize = 200_000;
pub(crate) const MAX_NESTING: usize = 100;

#[derive(Debug)]
pub(crate) struct FlinkDialect;

impl Dialect for FlinkDialect {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_match_recognize(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn require_interval_qualifier(&self) -> bool {
        true
    }

    /// sqlparser tries two readings of `POSITION(`, which takes exponential time where they nest.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let is_position =
            parser.peek_nth_token_ref(1).token == Token::LParen && take_words(parser, &["POSITION"]);
        is_position.then(|| {
            parser.advance_token();
            let expr = parser.parse_subexpr(self.prec_value(Precedence::Between))?.into();
            parser.expect_keyword(Keyword::IN)?;
            let position = Expr::Position { expr, r#in: parser.parse_expr()?.into() };
            parser.expect_token(&Token::RParen).map(|_| position)
        })
    }
}

/// `'key' = 'value'`.
pub(crate) struct Setting {
    pub key: String,
    pub value: String,
    pub span: Span,
}

pub(crate) enum Statement {
    CreateTable(Box<CreateTable>),
    CreateView { name: Ident, columns: Vec<Ident>, query: Box<Query>, if_not_exists: bool },
    Set(Setting),
    Insert { table: Ident, columns: Vec<Ident>, query: Box<Query>, overwrites: bool },
    Select(Box<Query>),
}

/// Each statement, with the place of its first word.
pub(crate) fn parse(sql: &str) -> Result<Vec<(Span, Statement)>> {
    let mut parser = parser_of(sql)?;
    let mut statements = Vec::new();
    loop {
        // Every INSERT of a job runs in one graph, so a statement set changes nothing.
        let is_filler = parser.consume_token(&Token::SemiColon)
            || take_words(&mut parser, &["EXECUTE", "STATEMENT", "SET", "BEGIN"])
            || take_words(&mut parser, &["BEGIN", "STATEMENT", "SET"])
            || take_words(&mut parser, &["END"]);
        if is_filler {
            continue;
        }
        let TokenWithSpan { token, span } = parser.peek_token();
        if token == Token::EOF {
            return Ok(statements);
        }
        let parsed = statement(&mut parser).and_then(|statement| match parser.peek_token_ref().token {
            Token::SemiColon | Token::EOF => Ok(statement),
            _ => Err(expected(&parser, "`;`")),
        });
        statements.push((span, parsed.map_err(|error| error.or_at(|| last_span(&parser)))?));
    }
}

/// Its words and signs.
pub(crate) fn tokens_of(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_JOB_BYTES {
        return Err(format!("the job is longer than {} MB", MAX_JOB_BYTES >> 20).into());
    }
    let mut tokens =
        Tokenizer::new(&FlinkDialect, sql).tokenize_with_location().map_err(ParserError::from)?;
    // A hint can change a table's options, so it cannot pass for a comment.
    let is_hint = |token: &&TokenWithSpan| matches!(&token.token, Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('+'));
    if let Some(hint) = tokens.iter().find(is_hint) {
        return Err(SqlError::unsupported(hint.span, "a hint"));
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if let Some(token) = tokens.get(MAX_TOKENS) {
        return Err(SqlError::new(
            token.span,
            format!("the job is longer than {MAX_TOKENS} words and signs"),
        ));
    }
    Ok(tokens)
}

fn parser_of(sql: &str) -> Result<Parser<'static>> {
    Ok(Parser::new(&FlinkDialect)
        .with_recursion_limit(MAX_NESTING)
        .with_tokens_with_locations(rewrite::rewrite(&tokens_of(sql)?)?))
}

fn last_span(parser: &Parser) -> Span {
    (0..=parser.index())
        .rev()
        .map(|index| parser.token_at(index))
        .find(|token| token.token != Token::EOF)
        .map_or(Span::empty(), |token| token.span)
}

fn expected(parser: &Parser, what: &str) -> SqlError {
    match parser.peek_token_ref() {
        TokenWithSpan { token: Token::EOF, .. } => {
            SqlError::new(last_span(parser), format!("expected {what}, found the end"))
        }
        // A misplaced string may be a password.
        TokenWithSpan { token: Token::SingleQuotedString(_) | Token::DoubleQuotedString(_), span } => {
            SqlError::new(*span, format!("expected {what}, found a string"))
        }
        TokenWithSpan { token, span } => SqlError::new(*span, format!("expected {what}, found {token}")),
    }
}

/// Takes these unquoted words if they come next. Not all of Flink's are keywords to sqlparser.
fn take_words(parser: &mut Parser, words: &[&str]) -> bool {
    let found = words.iter().enumerate().all(|(index, expected)| {
        matches!(&parser.peek_nth_token_ref(index).token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
    });
    if found {
        words.iter().for_each(|_| parser.advance_token());
    }
    found
}

fn expect_words(parser: &mut Parser, words: &[&str]) -> Result<()> {
    if take_words(parser, words) { Ok(()) } else { Err(expected(parser, &words.join(" "))) }
}

fn expect(parser: &mut Parser, token: Token) -> Result<()> {
    if parser.consume_token(&token) { Ok(()) } else { Err(expected(parser, &format!("`{token}`"))) }
}

fn name(parser: &mut Parser) -> Result<Ident> {
    if matches!(parser.peek_token_ref().token, Token::Word(_)) {
        Ok(parser.parse_identifier()?)
    } else {
        Err(expected(parser, "a name"))
    }
}

fn string(parser: &mut Parser) -> Result<String> {
    let Token::SingleQuotedString(text) = parser.peek_token().token else {
        // What stands here instead may be a password.
        return Err(SqlError::new(last_span(parser), "expected a string in single quotes"));
    };
    parser.advance_token();
    Ok(text)
}

/// Items between parentheses, apart by commas.
fn list<T>(parser: &mut Parser, mut item: impl FnMut(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    expect(parser, Token::LParen)?;
    let mut items = vec![item(parser)?];
    while !parser.consume_token(&Token::RParen) {
        if !parser.consume_token(&Token::Comma) {
            return Err(expected(parser, "`,` or `)`"));
        }
        items.push(item(parser)?);
    }
    Ok(items)
}

fn column_names(parser: &mut Parser) -> Result<Vec<Ident>> {
    match parser.peek_tokens() {
        [Token::LParen, Token::Word(_), Token::Comma | Token::RParen] => list(parser, name),
        _ => Ok(Vec::new()),
    }
}

fn setting(parser: &mut Parser) -> Result<Setting> {
    let (span, key) = (parser.peek_token_ref().span, string(parser)?);
    expect(parser, Token::Eq)?;
    let setting = Setting { key, span: span.union(&parser.peek_token_ref().span), value: string(parser)? };
    match parser.peek_token_ref() {
        // This may be the rest of a password.
        TokenWithSpan { token: Token::Word(_) | Token::Number(..), span }
            if span.start == setting.span.end =>
        {
            Err(SqlError::new(
                *span,
                "text follows the closing quote; a quote within a string is written twice",
            ))
        }
        _ => Ok(setting),
    }
}

fn statement(parser: &mut Parser) -> Result<Statement> {
    if take_words(parser, &["CREATE"]) {
        take_words(parser, &["TEMPORARY"]);
        let is_view = take_words(parser, &["VIEW"]);
        if !is_view && !take_words(parser, &["TABLE"]) {
            return Err(expected(parser, "TABLE or VIEW"));
        }
        let if_not_exists = take_words(parser, &["IF", "NOT", "EXISTS"]);
        if !is_view {
            return Ok(Statement::CreateTable(Box::new(ddl::create_table(parser, if_not_exists)?)));
        }
        let (name, columns) = (name(parser)?, column_names(parser)?);
        ddl::skip_comment(parser)?;
        expect_words(parser, &["AS"])?;
        Ok(Statement::CreateView { name, columns, query: parser.parse_query()?, if_not_exists })
    } else if take_words(parser, &["SET"]) {
        setting(parser).map(Statement::Set)
    } else if take_words(parser, &["INSERT"]) || take_words(parser, &["EXECUTE", "INSERT"]) {
        let overwrites = take_words(parser, &["OVERWRITE"]);
        if !overwrites && !take_words(parser, &["INTO"]) {
            return Err(expected(parser, "INTO or OVERWRITE"));
        }
        Ok(Statement::Insert {
            overwrites,
            table: name(parser)?,
            columns: column_names(parser)?,
            query: parser.parse_query()?,
        })
    } else if parser.peek_one_of_keywords(&[Keyword::SELECT, Keyword::WITH]).is_some()
        || parser.peek_token_ref().token == Token::LParen
    {
        Ok(Statement::Select(parser.parse_query()?))
    } else {
        Err(expected(parser, "CREATE TABLE, CREATE VIEW, SET, INSERT INTO or SELECT"))
    }
}
