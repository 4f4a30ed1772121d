//! The expressions of Flink that sqlparser does not know. Each becomes one that it does, mostly a call.
//!
//! A clause of a call becomes an argument whose name holds a space, so no job has it by chance.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgOperator, FunctionArgumentList, FunctionArguments, Ident, UnaryOperator, Value, WindowType,
};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::data_type::data_type;
use super::{take_one_of, take_words};

type Parsed<T = Expr> = Result<T, ParserError>;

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

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn require_interval_qualifier(&self) -> bool {
        true
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        let name = word.quote_style.is_none().then(|| word.value.to_uppercase())?;
        let parse: fn(&mut Parser, Ident) -> Parsed =
            match (name.as_str(), &parser.peek_nth_token_ref(1).token) {
                ("CASE", _) => return Some(case(parser)),
                ("MAP", Token::LBracket) => map,
                ("CAST" | "TRY_CAST", Token::LParen) => cast,
                // sqlparser tries two readings of this, which takes exponential time where they nest.
                ("POSITION", Token::LParen) => position,
                ("JSON_VALUE" | "JSON_QUERY" | "JSON_EXISTS", Token::LParen) => json_call,
                ("JSON_OBJECT" | "JSON_OBJECTAGG" | "JSON_ARRAY" | "JSON_ARRAYAGG", Token::LParen) => {
                    json_call
                }
                _ => return None,
            };
        let word = parser.next_token();
        let name = Ident::with_span(word.span, word.to_string());
        parser.advance_token();
        Some(parse(parser, name))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        let span = parser.peek_token_ref().span;
        let negated_if = |is_negated: bool, expr: Expr| match is_negated {
            true => Expr::UnaryOp { op: UnaryOperator::Not, expr: expr.into() },
            false => expr,
        };
        for (keyword, op) in [(Keyword::AND, BinaryOperator::And), (Keyword::OR, BinaryOperator::Or)] {
            if parser.peek_keyword(keyword) {
                let rest = std::iter::from_fn(|| {
                    parser.parse_keyword(keyword).then(|| parser.parse_subexpr(precedence))
                });
                let parts = [Ok(left.clone())].into_iter().chain(rest).collect::<Parsed<_>>();
                return Some(parts.map(|parts| balanced(parts, &op)));
            }
        }
        for not in [&[][..], &["NOT"]] {
            if take_words(parser, &[&["IS"], not, &["JSON"]].concat()) {
                let kind = take_one_of(parser, &["VALUE", "SCALAR", "ARRAY", "OBJECT"]).unwrap_or("VALUE");
                let args = vec![plain(left.clone()), clause("OF KIND", text(kind))];
                return Some(Ok(negated_if(
                    !not.is_empty(),
                    Expr::Function(call(Ident::with_span(span, "IS JSON"), args)),
                )));
            }
            for manner in ["SYMMETRIC", "ASYMMETRIC"] {
                if take_words(parser, &[not, &["BETWEEN", manner]].concat()) {
                    let between = between(parser, left, precedence, manner == "SYMMETRIC");
                    return Some(between.map(|between| negated_if(!not.is_empty(), between)));
                }
            }
        }
        None
    }
}

/// Generated SQL can have thousands of conditions in a row, and each level of a tree costs stack.
fn balanced(mut parts: Vec<Expr>, op: &BinaryOperator) -> Expr {
    let later = parts.split_off(parts.len().div_ceil(2));
    match later.is_empty() {
        true => parts.swap_remove(0),
        false => Expr::BinaryOp {
            left: balanced(parts, op).into(),
            op: op.clone(),
            right: balanced(later, op).into(),
        },
    }
}

fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

fn plain(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

fn clause(name: &str, expr: Expr) -> FunctionArg {
    FunctionArg::Named {
        name: name.into(),
        arg: FunctionArgExpr::Expr(expr),
        operator: FunctionArgOperator::RightArrow,
    }
}

fn call(name: Ident, args: Vec<FunctionArg>) -> Function {
    Function {
        name: name.into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}

fn between(parser: &mut Parser, value: &Expr, precedence: u8, is_symmetric: bool) -> Parsed {
    let low = parser.parse_subexpr(precedence)?;
    parser.expect_keyword(Keyword::AND)?;
    let high = parser.parse_subexpr(precedence)?;
    let between = |low: &Expr, high: &Expr| Expr::Between {
        expr: value.clone().into(),
        negated: false,
        low: low.clone().into(),
        high: high.clone().into(),
    };
    let (left, right) = (between(&low, &high).into(), between(&high, &low).into());
    Ok(if is_symmetric {
        Expr::Nested(Expr::BinaryOp { left, op: BinaryOperator::Or, right }.into())
    } else {
        *left
    })
}

/// `WHEN a, b THEN c` is two branches.
fn case(parser: &mut Parser) -> Parsed {
    let case_token = AttachedToken(parser.next_token());
    let operand =
        (!parser.peek_keyword(Keyword::WHEN)).then(|| parser.parse_expr().map(Box::new)).transpose()?;
    let mut conditions = Vec::new();
    while conditions.is_empty() || parser.peek_keyword(Keyword::WHEN) {
        parser.expect_keyword(Keyword::WHEN)?;
        let mut values = parser.parse_comma_separated(Parser::parse_expr)?;
        parser.expect_keyword(Keyword::THEN)?;
        let (result, last) = (parser.parse_expr()?, values.pop());
        conditions.extend(values.into_iter().map(|condition| CaseWhen { condition, result: result.clone() }));
        conditions.extend(last.map(|condition| CaseWhen { condition, result }));
    }
    let else_result =
        parser.parse_keyword(Keyword::ELSE).then(|| parser.parse_expr().map(Box::new)).transpose()?;
    let end_token = AttachedToken(parser.expect_keyword(Keyword::END)?);
    Ok(Expr::Case { case_token, end_token, operand, conditions, else_result })
}

fn map(parser: &mut Parser, name: Ident) -> Parsed {
    let args = parser.parse_comma_separated0(Parser::parse_expr, Token::RBracket)?;
    parser.expect_token(&Token::RBracket)?;
    Ok(Expr::Function(call(name, args.into_iter().map(plain).collect())))
}

/// A type that sqlparser does not know is kept as its words.
fn cast_to_next_type(parser: &mut Parser, kind: CastKind, expr: Expr) -> Parsed {
    let start = parser.index();
    data_type(parser)?;
    let tokens = Vec::from_iter((start..parser.index()).map(|index| parser.token_at(index).clone()));
    let words = Vec::from_iter(tokens.iter().map(ToString::to_string)).join(" ");
    let mut own = Parser::new(&FlinkDialect).with_tokens_with_locations(tokens);
    let known = own.parse_data_type().ok().filter(|_| {
        own.peek_token_ref().token == Token::EOF
            && !words.contains('<')
            && !words.to_uppercase().starts_with("ROW")
    });
    let data_type = known.unwrap_or_else(|| DataType::Custom(Ident::new(words).into(), Vec::new()));
    Ok(Expr::Cast { kind, expr: expr.into(), data_type, format: None })
}

fn cast(parser: &mut Parser, name: Ident) -> Parsed {
    let expr = parser.parse_expr()?;
    parser.expect_keyword(Keyword::AS)?;
    let cast = cast_to_next_type(
        parser,
        if name.value.eq_ignore_ascii_case("CAST") { CastKind::Cast } else { CastKind::TryCast },
        expr,
    )?;
    parser.expect_token(&Token::RParen).map(|_| cast)
}

fn position(parser: &mut Parser, name: Ident) -> Parsed {
    let mut args = vec![parser.parse_subexpr(FlinkDialect.prec_value(Precedence::Between))?];
    parser.expect_keyword(Keyword::IN)?;
    args.push(parser.parse_expr()?);
    args.extend(parser.parse_keyword(Keyword::FROM).then(|| parser.parse_expr()).transpose()?);
    parser.expect_token(&Token::RParen)?;
    Ok(match <[Expr; 2]>::try_from(args) {
        Ok([part, whole]) => Expr::Position { expr: part.into(), r#in: whole.into() },
        Err(args) => Expr::Function(call(name, args.into_iter().map(plain).collect())),
    })
}

fn json_arguments(parser: &mut Parser, has_keys: bool) -> Parsed<Vec<FunctionArg>> {
    let is_on = |parser: &Parser| matches!(&parser.peek_nth_token_ref(1).token, Token::Word(word) if word.keyword == Keyword::ON);
    let mut args = Vec::new();
    while parser.peek_token_ref().token != Token::RParen && !(args.is_empty() && is_on(parser)) {
        if has_keys {
            let is_name = matches!(&parser.peek_nth_token_ref(1).token, Token::Word(word) if word.keyword == Keyword::VALUE);
            _ = !is_name && take_words(parser, &["KEY"]);
            // Binding this tightly leaves a colon to us.
            args.push(plain(parser.parse_subexpr(FlinkDialect.prec_value(Precedence::Colon))?));
            if !parser.consume_token(&Token::Colon) {
                parser.expect_keyword(Keyword::VALUE)?;
            }
        }
        args.push(plain(parser.parse_expr()?));
        if !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    Ok(args)
}

fn json_clause(parser: &mut Parser) -> Parsed<Vec<FunctionArg>> {
    if take_words(parser, &["RETURNING"]) {
        return Ok(vec![clause(
            "RETURNING TYPE",
            cast_to_next_type(parser, CastKind::Cast, Expr::value(Value::Null))?,
        )]);
    }
    if let Some(with) = take_one_of(parser, &["WITHOUT", "WITH"]) {
        let manner = take_one_of(parser, &["CONDITIONAL", "UNCONDITIONAL"]).unwrap_or(with);
        take_words(parser, &["ARRAY"]);
        return parser.expect_keyword(Keyword::WRAPPER).map(|_| vec![clause("ARRAY WRAPPER", text(manner))]);
    }
    let answers =
        ["NULL", "ABSENT", "ERROR", "TRUE", "FALSE", "UNKNOWN", "DEFAULT", "EMPTY ARRAY", "EMPTY OBJECT"];
    let Some(answer) = take_one_of(parser, &answers) else {
        return parser.expected("`)`", parser.peek_token());
    };
    let default = (answer == "DEFAULT").then(|| parser.parse_expr()).transpose()?;
    let Some(event) = take_one_of(parser, &["ON EMPTY", "ON ERROR", "ON NULL"]) else {
        return parser.expected("ON EMPTY, ON ERROR or ON NULL", parser.peek_token());
    };
    let default = default.map(|default| clause(&format!("DEFAULT {event}"), default));
    Ok([clause(event, text(answer))].into_iter().chain(default).collect())
}

fn json_call(parser: &mut Parser, name: Ident) -> Parsed {
    let mut args = json_arguments(parser, name.value.to_uppercase().starts_with("JSON_OBJECT"))?;
    while !parser.consume_token(&Token::RParen) {
        args.extend(json_clause(parser)?);
    }
    let mut function = call(name, args);
    if parser.peek_nth_token_ref(1).token == Token::LParen && parser.parse_keyword(Keyword::FILTER) {
        parser.advance_token();
        parser.expect_keyword(Keyword::WHERE)?;
        function.filter = Some(parser.parse_expr()?.into());
        parser.expect_token(&Token::RParen)?;
    }
    if parser.parse_keyword(Keyword::OVER) {
        function.over = Some(match parser.consume_token(&Token::LParen) {
            true => WindowType::WindowSpec(parser.parse_window_spec()?),
            false => WindowType::NamedWindow(parser.parse_identifier()?),
        });
    }
    Ok(Expr::Function(function))
}
