//! Parses a job into statements. Queries and expressions are sqlparser's; Flink's DDL is parsed here.

pub(crate) mod call;
mod data_type;
mod ddl;
mod derive;
mod dialect;
pub(crate) mod rewrite;
mod statement;
mod text;
pub(crate) mod walk;

use sqlparser::ast::Ident;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Whitespace};

pub(crate) use self::data_type::{data_type_of, size_of_type, type_named};
pub(crate) use self::ddl::{ColumnDef, ColumnKind, CreateTable, Schema};
pub(crate) use self::dialect::FlinkDialect;
pub(crate) use self::statement::{FunctionDef, IfTaken, Insert, Statement};
pub(crate) use self::text::Text;
use crate::error::{MAX_NESTING, Result, SqlError};

const MAX_JOB_BYTES: usize = 4 << 20;
const MAX_TOKENS: usize = 200_000;

/// `'key' = 'value'`.
#[derive(Clone)]
pub(crate) struct Setting {
    pub key: String,
    pub value: String,
    pub span: Span,
}

/// `/*+ OPTIONS(...) */`. Other hints choose among Flink's ways to the same rows.
pub(crate) struct Hint {
    /// Where the word before it ends.
    pub after: Location,
    pub span: Span,
    pub options: Vec<Setting>,
}

/// A job before it is parsed.
pub(crate) struct Script {
    /// Its words and signs.
    pub tokens: Vec<TokenWithSpan>,
    pub hints: Vec<Hint>,
    bare_settings: Vec<Setting>,
}

/// Each statement, with the place of its first word.
pub(crate) fn parse(script: &Script) -> Result<Vec<(Span, Statement)>> {
    let mut parser = parser_over(&script.tokens)?;
    let mut statements =
        Vec::from_iter(script.bare_settings.iter().map(|set| (set.span, Statement::Set(set.clone()))));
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
            statements.sort_by_key(|(span, _)| span.start);
            return Ok(statements);
        }
        let parsed =
            statement::statement(&mut parser).and_then(|statement| match parser.peek_token_ref().token {
                Token::SemiColon | Token::EOF => Ok(statement),
                _ => Err(expected(&parser, "`;`")),
            });
        statements.push((span, parsed.map_err(|error| error.or_at(|| last_span(&parser)))?));
    }
}

/// The options among the hints of a comment.
fn options_in(hints: &str, span: Span) -> Result<Vec<Setting>> {
    let (mut parser, mut options) = (parser_of(hints)?, Vec::new());
    while parser.peek_token_ref().token != Token::EOF {
        if take_words(&mut parser, &["OPTIONS"]) {
            options.extend(list(&mut parser, setting)?.into_iter().map(|option| Setting { span, ..option }));
        } else if take_words(&mut parser, &["STATE_TTL"]) {
            tracing::warn!("a STATE_TTL hint is passed over; 'table.exec.state.ttl' holds for all state");
        } else {
            parser.advance_token();
        }
    }
    Ok(options)
}

impl Script {
    pub fn new(sql: &str) -> Result<Self> {
        if sql.len() > MAX_JOB_BYTES {
            return Err(format!("the job is longer than {} MB", MAX_JOB_BYTES >> 20).into());
        }
        let Text { for_parser, bare_settings, .. } = Text::new(sql);
        let mut script = Self { tokens: Vec::new(), hints: Vec::new(), bare_settings };
        for token in
            Tokenizer::new(&FlinkDialect, &for_parser).tokenize_with_location().map_err(ParserError::from)?
        {
            let (span, after) =
                (token.span, script.tokens.last().map_or(Location::empty(), |last| last.span.end));
            match &token.token {
                Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('+') => {
                    let options = options_in(&text[1..], span)
                        .map_err(|error| SqlError::new(span, error.to_string()))?;
                    script.hints.extend((!options.is_empty()).then_some(Hint { after, span, options }));
                }
                Token::Whitespace(_) => {}
                _ if script.tokens.len() == MAX_TOKENS => {
                    return Err(SqlError::new(
                        span,
                        format!("the job is longer than {MAX_TOKENS} words and signs"),
                    ));
                }
                _ => script.tokens.push(token),
            }
        }
        Ok(script)
    }
}

fn parser_over(tokens: &[TokenWithSpan]) -> Result<Parser<'static>> {
    Ok(Parser::new(&FlinkDialect)
        .with_recursion_limit(MAX_NESTING)
        .with_tokens_with_locations(rewrite::rewrite(tokens)?))
}

/// For a part of a statement.
fn parser_of(text: &str) -> Result<Parser<'static>> {
    let mut tokens =
        Tokenizer::new(&FlinkDialect, text).tokenize_with_location().map_err(ParserError::from)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    parser_over(&tokens)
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
    let found =
        words.iter().enumerate().all(|(index, expected)| match &parser.peek_nth_token_ref(index).token {
            Token::Word(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected),
            sign => *sign == Token::Period && *expected == ".",
        });
    if found {
        words.iter().for_each(|_| parser.advance_token());
    }
    found
}

/// The same for the first of these phrases that comes next, which it returns.
fn take_one_of(parser: &mut Parser, phrases: &[&'static str]) -> Option<&'static str> {
    phrases.iter().copied().find(|phrase| take_words(parser, &Vec::from_iter(phrase.split(' '))))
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

/// The parts of a table's name as one. The default catalog and database are left out.
pub(crate) fn joined_name(mut parts: &[Ident]) -> Ident {
    let span = Span::union_iter(parts.iter().map(|part| part.span));
    for default in ["default_catalog", "default_database"] {
        parts = &parts[usize::from(parts.len() > 1 && parts[0].value == default)..];
    }
    Ident::with_span(span, Vec::from_iter(parts.iter().map(|part| part.value.as_str())).join("."))
}

fn table_name(parser: &mut Parser) -> Result<Ident> {
    let mut parts = vec![name(parser)?];
    while parser.consume_token(&Token::Period) {
        parts.push(name(parser)?);
    }
    Ok(joined_name(&parts))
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
