//! Flink's spellings of types.

use arrow::datatypes::{DataType, Field, TimeUnit};
use plimsoll_connectors::did_you_mean;
use plimsoll_engine::keys::maps::{map_type, multiset_type};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};

use super::{expect, expected, list, name, parser_of, take_one_of, take_words};
use crate::error::{Result, SqlError};
use crate::types::{DAY_INTERVAL, MONTH_INTERVAL, Size, array_of, instant};

const MAX_DEPTH: usize = 32;
const NAMES: &str = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL STRING VARCHAR DATE TIME TIMESTAMP TIMESTAMP_LTZ BYTES ROW ARRAY MAP MULTISET";

/// The type that sqlparser found in a cast.
pub(crate) fn data_type_of(parsed: &sqlparser::ast::DataType) -> Result<DataType> {
    let mut parser = parser_of(&parsed.to_string())?;
    let data_type = data_type(&mut parser).map_err(|error| error.to_string())?;
    match parser.peek_token_ref().token {
        Token::EOF => Ok(data_type),
        _ => Err(format!("the type {parsed} is not supported").into()),
    }
}

pub(crate) fn size_of_type(parsed: &sqlparser::ast::DataType) -> Size {
    let text = parsed.to_string().to_uppercase().replace(' ', "");
    let mut parts = text.split(['(', ')']);
    match (
        parts.next().filter(|_| !text.ends_with("ARRAY") && !text.ends_with("MULTISET")),
        parts.next().and_then(|size| size.parse::<u32>().ok()),
    ) {
        (Some("CHAR" | "BINARY"), len) => Size::Exactly(len.unwrap_or(1).into()),
        (Some("VARCHAR" | "VARBINARY"), Some(len)) => Size::AtMost(len.into()),
        (Some("TIMESTAMP" | "TIMESTAMP_LTZ"), Some(digits)) => Size::FractionDigits(digits as usize),
        (Some("TIME"), digits) => Size::FractionDigits(digits.unwrap_or(0) as usize),
        _ => Size::Any,
    }
}

/// The type that `text` spells, with nothing after it.
pub(crate) fn type_named(text: &str) -> Result<DataType> {
    let mut parser = parser_of(text)?;
    let data_type = data_type(&mut parser)?;
    if parser.peek_token_ref().token == Token::EOF {
        Ok(data_type)
    } else {
        Err(expected(&parser, "the end of the type"))
    }
}

pub(super) fn data_type(parser: &mut Parser) -> Result<DataType> {
    let mut reader = TypeReader { closed_early: false };
    let data_type = reader.read(parser, 0)?;
    if reader.closed_early {
        Err(SqlError::new(parser.get_current_token().span, "this closes one `<` too many"))
    } else {
        Ok(data_type)
    }
}

struct TypeReader {
    /// `>>` is one token, and its second half has yet to be used.
    closed_early: bool,
}

impl TypeReader {
    fn close(&mut self, parser: &mut Parser) -> Result<()> {
        if std::mem::take(&mut self.closed_early) {
            return Ok(());
        }
        self.closed_early = parser.consume_token(&Token::ShiftRight);
        if self.closed_early { Ok(()) } else { expect(parser, Token::Gt) }
    }

    /// Nested values may always be NULL.
    fn nested(&mut self, parser: &mut Parser, name: &str, depth: usize) -> Result<Field> {
        let field = Field::new(name, self.read(parser, depth + 1)?, true);
        _ = self.closed_early || take_one_of(parser, &["NOT NULL", "NULL"]).is_some();
        Ok(field)
    }

    fn field(&mut self, parser: &mut Parser, depth: usize) -> Result<Field> {
        let name = name(parser)?;
        let field = self.nested(parser, &name.value, depth)?;
        // A string here is the field's comment.
        if !self.closed_early && matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
            parser.advance_token();
        }
        Ok(field)
    }

    /// The types between `<` and `>`.
    fn arguments<const N: usize>(&mut self, parser: &mut Parser, depth: usize) -> Result<[DataType; N]> {
        let mut types = [const { DataType::Null }; N];
        for (index, data_type) in types.iter_mut().enumerate() {
            expect(parser, if index == 0 { Token::Lt } else { Token::Comma })?;
            *data_type = self.nested(parser, "", depth)?.data_type().clone();
        }
        self.close(parser).map(|()| types)
    }

    fn read(&mut self, parser: &mut Parser, depth: usize) -> Result<DataType> {
        let mut data_type = self.read_prefixed(parser, depth)?;
        for _ in depth..MAX_DEPTH {
            data_type =
                match (!self.closed_early).then(|| take_one_of(parser, &["ARRAY", "MULTISET"])).flatten() {
                    Some("ARRAY") => array_of(data_type),
                    Some(_) => multiset_type(data_type),
                    None => break,
                };
        }
        Ok(data_type)
    }

    fn read_prefixed(&mut self, parser: &mut Parser, depth: usize) -> Result<DataType> {
        let word = name(parser).map_err(|_| expected(parser, "a type"))?;
        if depth > MAX_DEPTH {
            return Err(SqlError::new(word.span, format!("types may be nested {MAX_DEPTH} deep at most")));
        }
        Ok(match word.value.to_uppercase().as_str() {
            "ROW" if parser.consume_token(&Token::Lt) => {
                let mut fields = vec![self.field(parser, depth)?];
                while !self.closed_early && parser.consume_token(&Token::Comma) {
                    fields.push(self.field(parser, depth)?);
                }
                self.close(parser)?;
                DataType::Struct(fields.into())
            }
            "ROW" => DataType::Struct(list(parser, |parser| self.field(parser, depth))?.into()),
            "ARRAY" => self.arguments(parser, depth).map(|[element]| array_of(element))?,
            "MULTISET" => self.arguments(parser, depth).map(|[element]| multiset_type(element))?,
            "MAP" => self.arguments(parser, depth).map(|[key, value]| map_type(key, value))?,
            "RAW" => return Err(SqlError::unsupported(word.span, "the type RAW, which is a class of Java,")),
            "INTERVAL" => interval(parser)?,
            other => simple(parser, other, word.span)?,
        })
    }
}

fn interval(parser: &mut Parser) -> Result<DataType> {
    let unit = |parser: &mut Parser| {
        let unit = take_one_of(parser, &["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"]);
        if parser.peek_token_ref().token == Token::LParen {
            list(parser, |parser| Ok(parser.parse_literal_uint()?))?;
        }
        unit.ok_or_else(|| expected(parser, "a unit of time"))
    };
    let first = unit(parser)?;
    take_words(parser, &["TO"]).then(|| unit(parser)).transpose()?;
    Ok(if matches!(first, "YEAR" | "MONTH") { MONTH_INTERVAL } else { DAY_INTERVAL })
}

fn simple(parser: &mut Parser, name: &str, span: Span) -> Result<DataType> {
    let number = |parser: &mut Parser| parser.parse_literal_uint().map_err(SqlError::from);
    let sizes =
        if parser.peek_token_ref().token == Token::LParen { list(parser, number)? } else { Vec::new() };
    Ok(match (name, &sizes[..]) {
        ("BOOLEAN", []) => DataType::Boolean,
        ("TINYINT", []) => DataType::Int8,
        ("SMALLINT", []) => DataType::Int16,
        ("INT" | "INTEGER", []) => DataType::Int32,
        ("BIGINT", []) => DataType::Int64,
        ("FLOAT" | "REAL", []) => DataType::Float32,
        ("DOUBLE", []) => {
            take_words(parser, &["PRECISION"]);
            DataType::Float64
        }
        ("DECIMAL" | "DEC" | "NUMERIC", [] | [_] | [_, _]) => {
            match (sizes.first().unwrap_or(&10), sizes.get(1).unwrap_or(&0)) {
                (&precision @ 1..=38, &scale) if scale <= precision => {
                    DataType::Decimal128(precision as u8, scale as i8)
                }
                _ => {
                    return Err(SqlError::new(
                        span,
                        "a DECIMAL has a precision of 1 to 38, and a scale no greater",
                    ));
                }
            }
        }
        ("STRING" | "VARIANT", []) | ("VARCHAR" | "CHAR", [] | [_]) => DataType::Utf8,
        ("DATE", []) => DataType::Date32,
        ("TIME", [] | [0..=9]) => {
            take_words(parser, &["WITHOUT", "TIME", "ZONE"]);
            DataType::Time32(TimeUnit::Millisecond)
        }
        ("TIMESTAMP" | "TIMESTAMP_LTZ", [] | [0..=9]) => {
            let unit = match sizes.first().unwrap_or(&6) {
                0..=3 => TimeUnit::Millisecond,
                4..=6 => TimeUnit::Microsecond,
                _ => TimeUnit::Nanosecond,
            };
            take_words(parser, &["WITHOUT", "TIME", "ZONE"]);
            // `WITH LOCAL TIME ZONE` has been respelled as this name.
            if name == "TIMESTAMP_LTZ" { instant(unit) } else { DataType::Timestamp(unit, None) }
        }
        ("BYTES", []) | ("BINARY" | "VARBINARY", [] | [_]) => DataType::Binary,
        _ if NAMES.split(' ').any(|known| known == name) => {
            return Err(SqlError::new(span, format!("{name} cannot have this precision")));
        }
        _ => {
            return Err(SqlError::new(
                span,
                format!("unknown type {name}{}", did_you_mean(name, NAMES.split(' '))),
            ));
        }
    })
}
