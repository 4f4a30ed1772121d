//! Respells the parts of Flink's queries that sqlparser does not know, as parts that it does.
//!
//! The words that are put in hold a space, so no job has them by chance.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use crate::error::{Result, SqlError};
use crate::query::AGGREGATES;

/// `TABLE t PARTITION BY k` is `t, this => DESCRIPTOR(k)`.
pub(crate) const PARTITION_ARGUMENT: &str = "PARTITION BY";
/// `WITHIN length DEFINE ...` is `DEFINE this AS length, ...`.
pub(crate) const WITHIN_SYMBOL: &str = "WITHIN INTERVAL";
/// `(query) MATCH_RECOGNIZE` is `this((query)) MATCH_RECOGNIZE`.
pub(crate) const ROWS_FUNCTION: &str = "ROWS OF";

fn word(text: &str) -> Token {
    Token::make_word(text, None)
}

fn at(span: Span, tokens: impl IntoIterator<Item = Token>) -> impl Iterator<Item = TokenWithSpan> {
    tokens.into_iter().map(move |token| TokenWithSpan { token, span })
}

fn is(tokens: &[TokenWithSpan], index: usize, keyword: Keyword) -> bool {
    matches!(tokens.get(index), Some(TokenWithSpan { token: Token::Word(word), .. }) if word.keyword == keyword)
}

fn is_word(tokens: &[TokenWithSpan], index: usize) -> bool {
    tokens.get(index).is_some_and(|token| matches!(token.token, Token::Word(_)))
}

/// For words that are not all keywords to sqlparser.
fn is_one_of(tokens: &[TokenWithSpan], index: usize, words: &[&str]) -> bool {
    let Some(TokenWithSpan { token: Token::Word(word), .. }) = tokens.get(index) else { return false };
    word.quote_style.is_none() && words.iter().any(|known| word.value.eq_ignore_ascii_case(known))
}

fn is_sign(tokens: &[TokenWithSpan], index: usize, sign: &Token) -> bool {
    tokens.get(index).is_some_and(|token| token.token == *sign)
}

/// The tokens of a list of key columns, with or without parentheses.
fn key_list(tokens: &[TokenWithSpan]) -> usize {
    if is_sign(tokens, 0, &Token::LParen) {
        return tokens.iter().position(|token| token.token == Token::RParen).map_or(0, |last| last + 1);
    }
    let is_followed_by_key = |&index: &usize| {
        is_sign(tokens, index + 1, &Token::Comma)
            && is_word(tokens, index + 2)
            && is_sign(tokens, index + 3, &Token::Comma)
    };
    (2 * (0..).step_by(2).take_while(is_followed_by_key).count() + 1).min(tokens.len())
}

/// `FINAL` or `RUNNING` before a call. With one row for each match, neither changes a measure.
fn starts_with_final_or_running(tokens: &[TokenWithSpan]) -> bool {
    is_one_of(tokens, 0, &["FINAL", "RUNNING"])
        && (is_one_of(tokens, 1, &["FIRST", "LAST"]) || is_one_of(tokens, 1, AGGREGATES))
        && is_sign(tokens, 2, &Token::LParen)
}

/// The tokens of the precision, if these start with `TIMESTAMP [(p)] WITH LOCAL TIME ZONE`.
fn precision_of_instant(tokens: &[TokenWithSpan]) -> Option<&[TokenWithSpan]> {
    let has_precision = is_sign(tokens, 1, &Token::LParen) && is_sign(tokens, 3, &Token::RParen);
    let end = if has_precision { 4 } else { 1 };
    let zone = [Keyword::WITH, Keyword::LOCAL, Keyword::TIME, Keyword::ZONE];
    let is_instant = is(tokens, 0, Keyword::TIMESTAMP)
        && zone.iter().enumerate().all(|(index, &keyword)| is(tokens, end + index, keyword));
    is_instant.then(|| &tokens[1..end])
}

/// Whether the last tokens are `) alias` or `) AS alias`.
fn ends_with_alias_of_query(tokens: &[TokenWithSpan]) -> bool {
    let back = |count: usize| tokens.len().wrapping_sub(count);
    let closing = if is(tokens, back(2), Keyword::AS) { back(3) } else { back(2) };
    is_word(tokens, back(1)) && is_sign(tokens, closing, &Token::RParen)
}

pub(super) fn rewrite(mut rest: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let mut out: Vec<TokenWithSpan> = Vec::new();
    // Where each open parenthesis is in `out`, and where the one that closed last was.
    let (mut open, mut last_closed): (Vec<usize>, usize) = (Vec::new(), 0);
    let mut is_in_measures = false;
    while let Some(first) = rest.first() {
        let (span, before) = (first.span, out.last().map_or(Token::EOF, |token| token.token.clone()));
        if is(rest, 0, Keyword::MEASURES) {
            is_in_measures |=
                open.last().is_some_and(|place| is(&out, place.wrapping_sub(1), Keyword::MATCH_RECOGNIZE));
        } else if is(rest, 0, Keyword::PATTERN) && is_sign(rest, 1, &Token::LParen) {
            is_in_measures = false;
        }
        let mut taken = 1;
        if is(rest, 0, Keyword::TABLE) && is_word(rest, 1) && matches!(before, Token::LParen | Token::RArrow)
        {
            out.push(rest[1].clone());
            taken = 2;
            if is(rest, 2, Keyword::PARTITION) && is(rest, 3, Keyword::BY) {
                let keys = &rest[4..4 + key_list(&rest[4..])];
                out.extend(at(
                    span,
                    [
                        Token::Comma,
                        word(PARTITION_ARGUMENT),
                        Token::RArrow,
                        word("DESCRIPTOR"),
                        Token::LParen,
                    ],
                ));
                out.extend(
                    keys.iter().filter(|key| !matches!(key.token, Token::LParen | Token::RParen)).cloned(),
                );
                out.extend(at(span, [Token::RParen]));
                taken = 4 + keys.len();
            }
        } else if is(rest, 0, Keyword::WITHIN)
            && before == Token::RParen
            && let Some(define) = (1..rest.len().min(16)).find(|&index| is(rest, index, Keyword::DEFINE))
        {
            out.extend(at(span, [word("DEFINE"), word(WITHIN_SYMBOL), word("AS")]));
            out.extend(rest[1..define].iter().cloned().chain(at(span, [Token::Comma])));
            taken = define + 1;
        } else if is(rest, 0, Keyword::MATCH_RECOGNIZE) && before == Token::RParen {
            if is(&out, last_closed.wrapping_sub(1), Keyword::TABLE) {
                return Err(SqlError::new(
                    span,
                    "MATCH_RECOGNIZE reads a table, a view or a subquery; select from the function in one",
                ));
            }
            out.splice(last_closed..last_closed, at(span, [word(ROWS_FUNCTION), Token::LParen]));
            out.extend(at(span, [Token::RParen, first.token.clone()]));
        } else if is(rest, 0, Keyword::MATCH_RECOGNIZE) && ends_with_alias_of_query(&out) {
            return Err(SqlError::new(
                span,
                "as on Flink, the alias goes after MATCH_RECOGNIZE (...), not before it",
            ));
        } else if is_in_measures && starts_with_final_or_running(rest) {
            out.push(rest[1].clone());
            taken = 2;
        } else if let Some(precision) = precision_of_instant(rest) {
            out.extend(at(span, [word("TIMESTAMP_LTZ")]).chain(precision.iter().cloned()));
            taken = 5 + precision.len();
        } else if is(rest, 0, Keyword::SKIP) && is(rest, 1, Keyword::TO) && is(rest, 3, Keyword::PATTERN) {
            out.extend(at(span, ["SKIP", "TO", "LAST"].map(word)));
            taken = 2;
        } else if before == Token::LParen
            && [Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING].iter().any(|&end| is(rest, 0, end))
            && is(rest, 1, Keyword::FROM)
        {
            out.extend(at(span, [first.token.clone(), Token::SingleQuotedString(" ".into())]));
        } else {
            match first.token {
                Token::LParen => open.push(out.len()),
                Token::RParen => last_closed = open.pop().unwrap_or(0),
                _ => {}
            }
            out.push(first.clone());
        }
        rest = &rest[taken..];
    }
    Ok(out)
}
