//! Respells the parts of Flink's queries that sqlparser does not know, as parts that it does.
//!
//! The words that are put in hold a space, so no job has them by chance.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::call::AGGREGATES;
use crate::error::{Result, SqlError};

/// `TABLE t PARTITION BY k` is `t, this => DESCRIPTOR(k)`.
pub(crate) const PARTITION_ARGUMENT: &str = "PARTITION BY";
/// `WITHIN length DEFINE ...` is `DEFINE this AS length, ...`.
pub(crate) const WITHIN_SYMBOL: &str = "WITHIN INTERVAL";
/// `(query) MATCH_RECOGNIZE` is `this((query)) MATCH_RECOGNIZE`.
pub(crate) const ROWS_FUNCTION: &str = "ROWS OF";

/// `GROUP BY DISTINCT ...` is `GROUP BY this, ...`.
pub(crate) const DISTINCT_SETS: &str = "DISTINCT SETS";
/// `(a - b) unit` is `this(unit, a, b)`.
pub(crate) const TIME_BETWEEN: &str = "TIME BETWEEN";
const UNITS: &[&str] = &["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];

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

/// Whether a query can follow these tokens.
fn starts_query(tokens: &[TokenWithSpan]) -> bool {
    let Some(last) = tokens.len().checked_sub(1) else { return true };
    match tokens[last].token {
        Token::SemiColon => true,
        Token::LParen => {
            last == 0 || is_one_of(tokens, last - 1, &["FROM", "JOIN", "IN", "AS", "ALL", "UNION"])
        }
        _ => is_one_of(tokens, last, &["UNION", "ALL", "INTERSECT", "EXCEPT", "AS"]),
    }
}

/// The places of the tokens outside brackets, up to the end of the statement or of the brackets that they are in.
fn outermost(tokens: &[TokenWithSpan]) -> impl Iterator<Item = usize> {
    let depths = tokens.iter().scan(0, |depth, token| {
        *depth += match token.token {
            Token::LParen | Token::LBracket => 1,
            Token::RParen | Token::RBracket => -1,
            _ => 0,
        };
        (*depth >= 0 && token.token != Token::SemiColon).then_some(*depth)
    });
    depths.enumerate().filter(|&(_, depth)| depth == 0).map(|(place, _)| place)
}

/// The text of `U&'...' UESCAPE 'mark'`.
fn unescaped(text: &str, mark: &str) -> Option<String> {
    let piece = |piece: &str| {
        let mut parts = piece.split(mark);
        let first = parts.next()?.to_owned();
        parts.try_fold(first, |so_far, part| {
            let (digits, rest) =
                part.strip_prefix('+').map_or(part.split_at_checked(4), |part| part.split_at_checked(6))?;
            Some(format!("{so_far}{}{rest}", char::from_u32(u32::from_str_radix(digits, 16).ok()?)?))
        })
    };
    Some(text.split(&mark.repeat(2)).map(piece).collect::<Option<Vec<_>>>()?.join(mark))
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
        if is(rest, 0, Keyword::TABLE) && is_word(rest, 1) && starts_query(&out) {
            out.extend(at(span, [word("SELECT"), Token::Mul, word("FROM")]));
        } else if let (Token::SingleQuotedString(more), Some(last)) = (&first.token, out.last_mut())
            && let (Token::SingleQuotedString(text), true) =
                (&mut last.token, last.span.end.line < span.start.line)
            && !is_sign(rest, 1, &Token::Eq)
        {
            // A string goes on in the next line.
            text.push_str(more);
            last.span.end = span.end;
        } else if is(rest, 0, Keyword::TABLE)
            && is_sign(rest, 1, &Token::LParen)
            && is(rest, 2, Keyword::SELECT)
        {
            // Before a query in brackets, the word adds nothing.
        } else if let Token::EscapedStringLiteral(text) = &first.token {
            out.extend(at(span, [Token::SingleQuotedString(text.clone())]));
        } else if let (Token::UnicodeStringLiteral(text), true) =
            (&first.token, is_one_of(rest, 1, &["UESCAPE"]))
            && let Some(Token::SingleQuotedString(mark)) = rest.get(2).map(|mark| &mark.token)
        {
            let text = unescaped(text, mark)
                .ok_or_else(|| SqlError::new(span, "expected four hexadecimal digits after the escape"))?;
            out.extend(at(span, [Token::SingleQuotedString(text)]));
            taken = 3;
        } else if is(rest, 0, Keyword::VALUES)
            && (starts_query(&out) || is(&out, out.len().wrapping_sub(2), Keyword::INTO))
            && !is_sign(rest, 1, &Token::LParen)
            && !is(rest, 1, Keyword::ROW)
            && let Some(last @ 1..) = outermost(rest).last()
        {
            // Rows of one value need no parentheses.
            let commas = Vec::from_iter(outermost(rest).filter(|&place| is_sign(rest, place, &Token::Comma)));
            out.extend(at(span, [first.token.clone(), Token::LParen]));
            for (place, token) in rest[..=last].iter().enumerate().skip(1) {
                match commas.binary_search(&place) {
                    Ok(_) => out.extend(at(token.span, [Token::RParen, Token::Comma, Token::LParen])),
                    Err(_) => out.push(token.clone()),
                }
            }
            out.extend(at(span, [Token::RParen]));
            taken = last + 1;
        } else if before == Token::RParen
            && is_one_of(rest, 0, UNITS)
            && !is_one_of(&out, last_closed.wrapping_sub(1), &["INTERVAL", "TO"])
            && (!is_word(&out, last_closed.wrapping_sub(1))
                || is_one_of(
                    &out,
                    last_closed - 1,
                    &["SELECT", "FROM", "WHERE", "AND", "OR", "WHEN", "THEN", "ELSE"],
                ))
            && let Some(minus) = Vec::from_iter(outermost(&out[last_closed + 1..]))
                .into_iter()
                .find(|place| *place > 0 && is_sign(&out, last_closed + 1 + place, &Token::Minus))
        {
            out[last_closed + 1 + minus].token = Token::Comma;
            out.splice(
                last_closed..=last_closed,
                at(span, [word(TIME_BETWEEN), Token::LParen, first.token.clone(), Token::Comma]),
            );
            taken = if is(rest, 1, Keyword::TO) && is_one_of(rest, 2, UNITS) { 3 } else { 1 };
        } else if is(rest, 0, Keyword::DISTINCT) && is(&out, out.len().wrapping_sub(2), Keyword::GROUP) {
            out.extend(at(span, [word(DISTINCT_SETS), Token::Comma]));
        } else if is(rest, 0, Keyword::TABLE)
            && is_word(rest, 1)
            && matches!(before, Token::LParen | Token::RArrow)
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
