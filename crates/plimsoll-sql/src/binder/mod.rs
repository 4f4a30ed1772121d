//! Resolves the names in an expression, and types it.

mod calls;
mod context;
mod names;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use sqlparser::ast::{
    BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Function, Interval, Spanned,
    TrimWhereField, UnaryOperator, Value, ValueWithSpan,
};

pub(crate) use self::context::Context;
pub(crate) use self::names::resolve;
use crate::column::{Column, Role};
use crate::error::{MAX_DEPTH, Result, SqlError};
use crate::functions::{self, clock, fit, time};
use crate::scalar::cast::{cast, convert};
use crate::scalar::literal::{as_number, interval_of, typed_literal, value_of};
use crate::scalar::{BoundExpr, nested, operators};
use crate::syntax::{data_type_of, size_of_type};

/// It bounds the time that evaluation takes.
const MAX_SIZE: usize = 100_000;

/// Gives some expressions a meaning of its own, as a pattern does to its variables.
pub(crate) trait Dialect {
    /// There is no result if `expr` is to be bound as usual.
    fn bind(&mut self, expr: &Expr, binder: &mut Binder) -> Result<Option<BoundExpr>>;
}

/// What is known of each group of a query's rows.
pub(crate) trait Groups {
    /// `value`, an expression of one row, as one of its group, if it is the same throughout a group.
    fn grouped(&self, value: &BoundExpr) -> Option<BoundExpr>;

    /// There is no result if the function is not about groups.
    fn function(&mut self, name: &str, function: &Function, per_row: Binder) -> Result<Option<BoundExpr>>;

    fn role_of(&self, column: usize) -> Role;

    fn subqueries(&self) -> &Subqueries;
}

/// The values of subqueries that have been joined to the rows, by the addresses of their expressions.
pub(crate) type Subqueries = [(*const Expr, BoundExpr)];

pub(crate) struct Binder<'a> {
    pub columns: &'a [Column],
    pub context: &'a Context,
    /// Where the watermark can be had, as a column after the others.
    pub watermark_column: Option<usize>,
    pub subqueries: &'a Subqueries,
    /// Present while binding what is computed for each group.
    pub groups: Option<&'a mut dyn Groups>,
    pub dialect: Option<&'a mut dyn Dialect>,
    depth: usize,
}

impl<'a> Binder<'a> {
    pub fn new(columns: &'a [Column], context: &'a Context) -> Self {
        Self {
            columns,
            context,
            watermark_column: None,
            subqueries: &[],
            groups: None,
            dialect: None,
            depth: 0,
        }
    }

    /// The same names, for a single row.
    pub fn ungrouped(&self) -> Binder<'a> {
        Binder { groups: None, dialect: None, ..*self }
    }

    /// Other names, with the same functions.
    pub fn over<'b>(&self, columns: &'b [Column]) -> Binder<'b>
    where
        'a: 'b,
    {
        Binder { depth: self.depth, ..Binder::new(columns, self.context) }
    }

    pub fn condition(&mut self, expr: &Expr) -> Result<BoundExpr> {
        operators::expect_boolean(self.bind(expr)?).map_err(|message| SqlError::at(expr, message))
    }

    pub fn conditions(&mut self, parts: &[&Expr]) -> Result<Vec<BoundExpr>> {
        parts.iter().map(|part| self.condition(part)).collect()
    }

    /// The milliseconds of a constant interval.
    pub fn interval_ms(&self, expr: &Expr) -> Result<i64> {
        match self.over(&[]).bind(expr)?.constant() {
            Some(&ScalarValue::DurationMillisecond(Some(ms))) if ms.unsigned_abs() <= 1 << 50 => Ok(ms),
            _ => {
                Err(SqlError::at(expr, "expected an interval of days or less, such as INTERVAL '10' SECOND"))
            }
        }
    }

    /// A constant number of rows.
    pub fn count(&self, expr: &Expr) -> Result<u64> {
        let count = as_number(self.over(&[]).bind(expr)?);
        let count = count
            .constant()
            .filter(|_| count.data_type.is_integer())
            .and_then(|it| it.to_string().parse().ok());
        count
            .map(|count: u64| count.min(1 << 60))
            .ok_or_else(|| SqlError::at(expr, "expected a number of rows"))
    }

    pub fn bind(&mut self, expr: &Expr) -> Result<BoundExpr> {
        if self.depth >= MAX_DEPTH {
            return Err(SqlError::too_deep());
        }
        if let Some(dialect) = self.dialect.take() {
            let own = dialect.bind(expr, self);
            self.dialect = Some(dialect);
            if let Some(value) = own.map_err(|error| error.or_at(|| expr.span()))? {
                return Ok(value);
            }
        }
        if self.groups.is_some()
            && let Ok(value) = self.ungrouped().bind(expr)
            && let Some(grouped) = self.groups.as_ref().and_then(|groups| groups.grouped(&value))
        {
            return Ok(grouped);
        }
        self.depth += 1;
        let bound = self.bind_parts(expr).and_then(|scalar| match scalar.size {
            _ if scalar.depth > MAX_DEPTH => Err(SqlError::too_deep()),
            ..=MAX_SIZE => Ok(scalar),
            _ => Err("this expression is too large".to_owned().into()),
        });
        self.depth -= 1;
        bound.map_err(|error| error.or_at(|| expr.span()))
    }

    /// The role of the column that `value` merely copies.
    pub fn role_of(&self, value: &BoundExpr) -> Role {
        match (&self.groups, value.as_column()) {
            _ if *value == clock::processing_time() => Role::ProcessingTime,
            (_, None) => Role::Plain,
            (Some(groups), Some(index)) => groups.role_of(index),
            (None, Some(index)) => self.columns.get(index).map_or(Role::Plain, |column| column.role),
        }
    }

    pub fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<BoundExpr>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    /// Two lists of values are equal if each pair is, so a NULL among them leaves that unknown.
    fn binary(&mut self, left: &Expr, op: Operator, right: &Expr) -> Result<BoundExpr> {
        if let (Some(left), Operator::Eq, Some(right)) = (listed(left), op, listed(right))
            && left.len() == right.len()
        {
            let pairs = left.iter().zip(right).map(|(left, right)| self.binary(left, op, right));
            return Ok(operators::all_of(&pairs.collect::<Result<Vec<_>>>()?)
                .ok_or_else(|| "expected a value".to_owned())?);
        }
        Ok(operators::binary(self.bind(left)?, op, self.bind(right)?, self.context.zone)?)
    }

    fn chain(&mut self, whole: &Expr, joined_by: &BinaryOperator) -> Result<BoundExpr> {
        let (mut parts, mut unsplit) = (Vec::new(), vec![whole]);
        while let Some(part) = unsplit.pop() {
            match part {
                Expr::BinaryOp { left, op, right } if op == joined_by => unsplit.extend([&**right, left]),
                _ => parts.push(part),
            }
        }
        Ok(operators::balanced(&self.conditions(&parts)?, operator_of(joined_by)?).ok_or_else(String::new)?)
    }

    fn is(&mut self, expr: &Expr, op: Operator, truth: bool) -> Result<BoundExpr> {
        Ok(operators::binary_plain(self.condition(expr)?, op, BoundExpr::literal(truth.into()))?)
    }

    fn is_in(&mut self, expr: &Expr, list: &[Expr]) -> Result<BoundExpr> {
        if listed(expr).is_none() {
            return Ok(operators::is_in(self.all([expr].into_iter().chain(list))?, self.context.zone)?);
        }
        let tests =
            list.iter().map(|other| self.binary(expr, Operator::Eq, other)).collect::<Result<Vec<_>>>()?;
        Ok(operators::balanced(&tests, Operator::Or).ok_or_else(String::new)?)
    }

    fn interval(&mut self, interval: &Interval) -> Result<BoundExpr> {
        if let Expr::UnaryOp { op: UnaryOperator::Minus, expr } = &*interval.value {
            return Ok(operators::negate(interval_of(interval, &self.bind(expr)?)?)?);
        }
        match self.bind(&interval.value)? {
            count if count.constant().is_none() && count.data_type.is_numeric() => {
                Ok(operators::binary_plain(
                    interval_of(interval, &BoundExpr::literal(1.into()))?,
                    Operator::Multiply,
                    count,
                )?)
            }
            text => Ok(interval_of(interval, &text)?),
        }
    }

    fn case(&mut self, expr: &Expr) -> Result<BoundExpr> {
        let Expr::Case { operand, conditions, else_result, .. } = expr else { return self.bind(expr) };
        let (operand, zone) =
            (operand.as_ref().map(|operand| self.bind(operand)).transpose()?, self.context.zone);
        let branches = conditions.iter().map(|branch| {
            let when = match &operand {
                Some(operand) => {
                    operators::binary(operand.clone(), Operator::Eq, self.bind(&branch.condition)?, zone)?
                }
                None => self.condition(&branch.condition)?,
            };
            Ok((when, self.bind(&branch.result)?))
        });
        let branches = branches.collect::<Result<_>>()?;
        let otherwise =
            else_result.as_ref().map_or(Ok(BoundExpr::null(&DataType::Null)), |expr| self.bind(expr))?;
        Ok(operators::case(branches, otherwise, zone)?)
    }

    fn subquery(&self, expr: &Expr) -> Result<BoundExpr> {
        let joined = self.groups.as_ref().map_or(self.subqueries, |groups| groups.subqueries());
        let found = joined.iter().find(|(address, _)| std::ptr::eq(*address, expr));
        found
            .map(|(_, value)| value.clone())
            .ok_or_else(|| SqlError::unsupported(expr.span(), "a subquery in this place"))
    }

    fn bind_parts(&mut self, expr: &Expr) -> Result<BoundExpr> {
        let negated_if =
            |negated: bool, value: BoundExpr| if negated { operators::not(value) } else { Ok(value) };
        let zone = self.context.zone;
        Ok(match expr {
            Expr::Identifier(name) => self.path(std::slice::from_ref(name)).or_else(|error| {
                let name = Some(name.value.to_uppercase()).filter(|_| name.quote_style.is_none());
                let name = name.filter(|name| {
                    error.unknown.is_some() && functions::WITHOUT_BRACKETS.contains(&name.as_str())
                });
                self.call(&name.ok_or(error)?, [])
            })?,
            Expr::CompoundIdentifier(path) => self.path(path)?,
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                self.bind(inner)?
            }
            Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) => {
                self.context.parameter(name)?
            }
            Expr::Value(value) => value_of(&value.value)?,
            Expr::TypedString(typed) => typed_literal(&typed.value.value, &typed.data_type, zone)?,
            Expr::Interval(interval) => self.interval(interval)?,
            Expr::Tuple(values) => nested::row(&self.all(values)?),
            Expr::Array(array) if array.named => nested::array(self.all(&array.elem)?, zone)?,
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                // The least INT has no positive twin.
                Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. })
                    if digits == "2147483648" =>
                {
                    BoundExpr::literal(i32::MIN.into())
                }
                _ => operators::negate(as_number(self.bind(expr)?))?,
            },
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => operators::not(self.bind(expr)?)?,
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.chain(expr, op)?
            }
            Expr::BinaryOp { left, op: BinaryOperator::Overlaps, right } => {
                let periods = listed(left)
                    .zip(listed(right))
                    .filter(|(left, right)| left.len() == 2 && right.len() == 2);
                let (left, right) =
                    periods.ok_or_else(|| "expected (start, end) OVERLAPS (start, end)".to_owned())?;
                time::overlaps([self.all(left)?, self.all(right)?], zone)?
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, operator_of(op)?, right)?,
            Expr::IsNull(expr) | Expr::IsUnknown(expr) => operators::is_null(self.bind(expr)?),
            Expr::IsNotNull(expr) | Expr::IsNotUnknown(expr) => operators::is_not_null(self.bind(expr)?),
            Expr::IsTrue(expr) => self.is(expr, Operator::IsNotDistinctFrom, true)?,
            Expr::IsFalse(expr) => self.is(expr, Operator::IsNotDistinctFrom, false)?,
            Expr::IsNotTrue(expr) => self.is(expr, Operator::IsDistinctFrom, true)?,
            Expr::IsNotFalse(expr) => self.is(expr, Operator::IsDistinctFrom, false)?,
            Expr::IsDistinctFrom(left, right) => self.binary(left, Operator::IsDistinctFrom, right)?,
            Expr::IsNotDistinctFrom(left, right) => self.binary(left, Operator::IsNotDistinctFrom, right)?,
            Expr::InList { expr, list, negated } => negated_if(*negated, self.is_in(expr, list)?)?,
            Expr::Between { expr, negated, low, high } => {
                let value = self.bind(expr)?;
                let above = operators::binary(value.clone(), Operator::GtEq, self.bind(low)?, zone)?;
                let below = operators::binary(value, Operator::LtEq, self.bind(high)?, zone)?;
                negated_if(*negated, operators::binary_plain(above, Operator::And, below)?)?
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_ref().filter(|escape| escape.to_string() != "''");
                let escape = escape.map(|escape| self.character(escape)).transpose()?;
                negated_if(*negated, operators::like(self.bind(expr)?, self.bind(pattern)?, escape)?)?
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char } => negated_if(
                *negated,
                self.call("SIMILAR TO", [&**expr, pattern].into_iter().chain(escape_char.as_deref()))?,
            )?,
            Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None } => {
                fit(cast(self.bind(expr)?, &data_type_of(data_type)?, zone)?, size_of_type(data_type))?
            }
            Expr::Cast { kind: CastKind::TryCast, expr, data_type, format: None } => fit(
                convert(self.bind(expr)?, &data_type_of(data_type)?, true, zone)?,
                size_of_type(data_type),
            )?,
            Expr::Case { .. } => self.case(expr)?,
            Expr::Extract { field, expr, .. } => {
                time::extract(&field.to_string().to_uppercase(), self.bind(expr)?, zone)?
            }
            Expr::Floor { expr: value, field: CeilFloorKind::DateTimeField(unit) }
            | Expr::Ceil { expr: value, field: CeilFloorKind::DateTimeField(unit) } => {
                let upwards = matches!(expr, Expr::Ceil { .. });
                match unit {
                    DateTimeField::NoDateTime => {
                        self.call(if upwards { "CEIL" } else { "FLOOR" }, [&**value])?
                    }
                    unit => time::truncate(self.bind(value)?, &unit.to_string(), upwards, zone)?,
                }
            }
            Expr::Position { expr, r#in } => self.call("POSITION", [&**expr, r#in])?,
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.call("SUBSTRING", [&**expr, from].into_iter().chain(substring_for.as_deref()))?
            }
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => self.call(
                "OVERLAY",
                [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()),
            )?,
            Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "LTRIM",
                    Some(TrimWhereField::Trailing) => "RTRIM",
                    _ => "BTRIM",
                };
                self.call(name, [&**expr].into_iter().chain(trim_what.as_deref()))?
            }
            Expr::Function(function) => self.function(function)?,
            _ if crate::syntax::walk::subquery_of(expr).is_some() => self.subquery(expr)?,
            _ => return Err(SqlError::unsupported(expr.span(), &format!("`{expr}`"))),
        })
    }

    fn character(&mut self, expr: &Expr) -> Result<char> {
        let character = self.bind(expr)?.constant().and_then(|value| value.try_as_str()??.parse().ok());
        character.ok_or_else(|| SqlError::at(expr, "expected one character"))
    }
}

/// The values of `(a, b)` or `ROW(a, b)`.
pub(crate) fn listed(expr: &Expr) -> Option<Vec<&Expr>> {
    use crate::syntax::call::{plain_arguments, upper_name};
    match expr {
        Expr::Tuple(values) => Some(values.iter().collect()),
        Expr::Function(function) if upper_name(function) == "ROW" => plain_arguments(function).ok(),
        _ => None,
    }
}

pub(crate) fn operator_of(op: &BinaryOperator) -> Result<Operator, String> {
    Ok(match op {
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Modulo,
        BinaryOperator::StringConcat => Operator::StringConcat,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::And => Operator::And,
        BinaryOperator::Or => Operator::Or,
        other => return Err(format!("the operator {other} is not supported")),
    })
}
