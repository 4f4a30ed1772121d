//! Resolves the names in an expression, and types it.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_connectors::did_you_mean;
use sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Function, Ident, Spanned,
    Subscript, TrimWhereField, UnaryOperator, Value, ValueWithSpan,
};

use crate::call::{plain_arguments, refuse_modifiers, upper_name};
use crate::error::{Result, SqlError};
use crate::extensions::Extensions;
use crate::functions::{self, time};
use crate::plan::{Column, Role};
use crate::query::{AGGREGATES, Grouping};
use crate::scalar::cast::{cast, convert, fit};
use crate::scalar::literal::{interval_of, typed_literal, value_of};
use crate::scalar::{BoundExpr, operators};
use crate::syntax::{data_type_of, size_of_type};
use crate::types::PROCESSING_TIME;

/// These bound the stack that evaluation needs, and its time.
const MAX_DEPTH: usize = 500;
const MAX_SIZE: usize = 100_000;
pub(crate) const MISPLACED_AGGREGATE: &str =
    "is an aggregate: it belongs in the SELECT or HAVING of a query with GROUP BY, or before OVER";

/// Gives some expressions a meaning of its own, as a pattern does to its variables.
pub(crate) trait Dialect {
    /// There is no result if `expr` is to be bound as usual.
    fn bind(&mut self, expr: &Expr, binder: &mut Binder) -> Result<Option<BoundExpr>>;
}

pub(crate) struct Binder<'a> {
    pub columns: &'a [Column],
    /// Where the watermark can be had, as a column after the others.
    pub watermark_column: Option<usize>,
    /// Present while binding what is computed for each group.
    pub grouping: Option<&'a mut Grouping>,
    pub dialect: Option<&'a mut dyn Dialect>,
    extensions: Option<&'a Extensions>,
    depth: usize,
}

fn too_deep() -> SqlError {
    format!("an expression may be {MAX_DEPTH} operators deep at most").into()
}

/// The milliseconds of a constant interval.
pub(crate) fn interval_ms(expr: &Expr) -> Result<i64> {
    match Binder::new(&[]).bind(expr)?.constant() {
        Some(&ScalarValue::DurationMillisecond(Some(ms))) if ms.unsigned_abs() <= 1 << 50 => Ok(ms),
        _ => Err(SqlError::at(expr, "expected an interval of days or less, such as INTERVAL '10' SECOND")),
    }
}

impl<'a> Binder<'a> {
    pub fn new(columns: &'a [Column]) -> Self {
        Self { columns, watermark_column: None, grouping: None, dialect: None, extensions: None, depth: 0 }
    }

    /// With the program's own functions too.
    pub fn with(self, extensions: &'a Extensions) -> Self {
        Self { extensions: Some(extensions), ..self }
    }

    /// The same names, for a single row.
    pub fn ungrouped(&self) -> Binder<'a> {
        Binder { grouping: None, dialect: None, ..*self }
    }

    /// Other names, with the same functions.
    pub fn over<'b>(&self, columns: &'b [Column]) -> Binder<'b>
    where
        'a: 'b,
    {
        Binder { extensions: self.extensions, depth: self.depth, ..Binder::new(columns) }
    }

    pub fn condition(&mut self, expr: &Expr) -> Result<BoundExpr> {
        operators::expect_boolean(self.bind(expr)?).map_err(|message| SqlError::at(expr, message))
    }

    pub fn bind(&mut self, expr: &Expr) -> Result<BoundExpr> {
        if self.depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        if let Some(dialect) = self.dialect.take() {
            let own = dialect.bind(expr, self);
            self.dialect = Some(dialect);
            if let Some(value) = own.map_err(|error| error.or_at(|| expr.span()))? {
                return Ok(value);
            }
        }
        if self.grouping.is_some()
            && let Ok(value) = self.ungrouped().bind(expr)
            && let Some(grouped) =
                self.grouping.as_ref().and_then(|grouping| grouping.key_or_constant(&value))
        {
            return Ok(grouped);
        }
        self.depth += 1;
        let bound = self.bind_parts(expr).and_then(|scalar| match scalar.size {
            _ if scalar.depth > MAX_DEPTH => Err(too_deep()),
            ..=MAX_SIZE => Ok(scalar),
            _ => Err("this expression is too large".to_owned().into()),
        });
        self.depth -= 1;
        bound.map_err(|error| error.or_at(|| expr.span()))
    }

    /// The role of the column that `value` merely copies.
    pub fn role_of(&self, value: &BoundExpr) -> Role {
        match (&self.grouping, value.as_column()) {
            (_, None) => Role::Plain,
            (Some(_), Some(index)) => Grouping::role_of(index),
            (None, Some(index)) => self.columns.get(index).map_or(Role::Plain, |column| column.role),
        }
    }

    fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<BoundExpr>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn binary(&mut self, left: &Expr, op: Operator, right: &Expr) -> Result<BoundExpr> {
        Ok(operators::binary(self.bind(left)?, op, self.bind(right)?)?)
    }

    /// Generated SQL can have thousands of conditions in a row.
    fn chain(&mut self, mut first: &Expr, joined_by: &BinaryOperator) -> Result<BoundExpr> {
        let mut rest = Vec::new();
        while let Expr::BinaryOp { left, op, right } = first
            && op == joined_by
        {
            rest.push(&**right);
            first = left;
        }
        let terms = self.all([first].into_iter().chain(rest.into_iter().rev()))?;
        Ok(operators::balanced(&terms, operator_of(joined_by)?)?)
    }

    fn is(&mut self, expr: &Expr, op: Operator, truth: bool) -> Result<BoundExpr> {
        Ok(operators::binary(self.condition(expr)?, op, BoundExpr::literal(truth.into()))?)
    }

    fn call<'e>(&mut self, name: &str, args: impl IntoIterator<Item = &'e Expr>) -> Result<BoundExpr> {
        // The name comes first: an unknown aggregate would be blamed on its argument.
        functions::check_name(name)?;
        Ok(functions::call(name, self.all(args)?)?)
    }

    fn bind_parts(&mut self, expr: &Expr) -> Result<BoundExpr> {
        let negated_if =
            |negated: bool, value: BoundExpr| if negated { operators::not(value) } else { Ok(value) };
        Ok(match expr {
            Expr::Identifier(name) => self.path(std::slice::from_ref(name))?,
            Expr::CompoundIdentifier(path) => self.path(path)?,
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                self.bind(inner)?
            }
            Expr::Value(value) => value_of(&value.value)?,
            Expr::TypedString(typed) => typed_literal(&typed.value.value, &typed.data_type)?,
            Expr::Interval(interval) => interval_of(interval)?,
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                // The least INT has no positive twin.
                Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. })
                    if digits == "2147483648" =>
                {
                    BoundExpr::literal(i32::MIN.into())
                }
                _ => operators::negate(self.bind(expr)?)?,
            },
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => operators::not(self.bind(expr)?)?,
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.chain(expr, op)?
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, operator_of(op)?, right)?,
            Expr::IsNull(expr) | Expr::IsUnknown(expr) => operators::is_null(self.bind(expr)?),
            Expr::IsNotNull(expr) | Expr::IsNotUnknown(expr) => {
                operators::not(operators::is_null(self.bind(expr)?))?
            }
            Expr::IsTrue(expr) => self.is(expr, Operator::IsNotDistinctFrom, true)?,
            Expr::IsFalse(expr) => self.is(expr, Operator::IsNotDistinctFrom, false)?,
            Expr::IsNotTrue(expr) => self.is(expr, Operator::IsDistinctFrom, true)?,
            Expr::IsNotFalse(expr) => self.is(expr, Operator::IsDistinctFrom, false)?,
            Expr::IsDistinctFrom(left, right) => self.binary(left, Operator::IsDistinctFrom, right)?,
            Expr::IsNotDistinctFrom(left, right) => self.binary(left, Operator::IsNotDistinctFrom, right)?,
            Expr::InList { expr, list, negated } => {
                negated_if(*negated, operators::is_in(self.all([&**expr].into_iter().chain(list))?)?)?
            }
            Expr::Between { expr, negated, low, high } => {
                let value = self.bind(expr)?;
                let above = operators::binary(value.clone(), Operator::GtEq, self.bind(low)?)?;
                negated_if(
                    *negated,
                    operators::binary(
                        above,
                        Operator::And,
                        operators::binary(value, Operator::LtEq, self.bind(high)?)?,
                    )?,
                )?
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_ref().map(|escape| self.character(escape)).transpose()?;
                negated_if(*negated, operators::like(self.bind(expr)?, self.bind(pattern)?, escape)?)?
            }
            Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None } => {
                fit(cast(self.bind(expr)?, &data_type_of(data_type)?)?, size_of_type(data_type))?
            }
            Expr::Cast { kind: CastKind::TryCast, expr, data_type, format: None } => {
                fit(convert(self.bind(expr)?, &data_type_of(data_type)?, true)?, size_of_type(data_type))?
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let branches = conditions.iter().map(|branch| {
                    let when = match operand {
                        Some(operand) => self.binary(operand, Operator::Eq, &branch.condition)?,
                        None => self.condition(&branch.condition)?,
                    };
                    Ok((when, self.bind(&branch.result)?))
                });
                let branches = branches.collect::<Result<_>>()?;
                operators::case(
                    branches,
                    else_result
                        .as_ref()
                        .map_or(Ok(BoundExpr::null(&DataType::Null)), |expr| self.bind(expr))?,
                )?
            }
            Expr::Extract { field, expr, .. } => time::extract(&field.to_string(), self.bind(expr)?)?,
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call("FLOOR", [&**expr])?
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call("CEIL", [&**expr])?
            }
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) } => {
                time::truncate(self.bind(expr)?, &unit.to_string(), false)?
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(unit) } => {
                time::truncate(self.bind(expr)?, &unit.to_string(), true)?
            }
            Expr::Position { expr, r#in } => self.call("POSITION", [&**expr, r#in])?,
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.call("SUBSTRING", [&**expr, from].into_iter().chain(substring_for.as_deref()))?
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "LTRIM",
                    Some(TrimWhereField::Trailing) => "RTRIM",
                    _ => "BTRIM",
                };
                self.call(name, [&**expr].into_iter().chain(trim_what.as_deref()))?
            }
            Expr::Function(function) => self.function(function)?,
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                return Err(SqlError::unsupported(expr.span(), "a subquery in an expression"));
            }
            _ => return Err(SqlError::unsupported(expr.span(), &format!("`{expr}`"))),
        })
    }

    fn character(&mut self, expr: &Expr) -> Result<char> {
        let character = self.bind(expr)?.constant().and_then(|value| value.try_as_str()??.parse().ok());
        character.ok_or_else(|| SqlError::at(expr, "expected one character"))
    }

    fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<BoundExpr> {
        let name_of = |step: &AccessExpr| {
            if let AccessExpr::Dot(Expr::Identifier(name)) = step { Some(name.clone()) } else { None }
        };
        let (mut value, rest) = match root {
            Expr::Identifier(first) => {
                let path: Vec<_> =
                    [first.clone()].into_iter().chain(chain.iter().map_while(name_of)).collect();
                (self.path(&path)?, &chain[path.len() - 1..])
            }
            _ => (self.bind(root)?, chain),
        };
        for step in rest {
            value = match (step, name_of(step)) {
                (_, Some(name)) => operators::field(value, &name.value)?,
                (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                    operators::element(value, self.bind(index)?)?
                }
                _ => return Err(format!("`{step}` is not supported").into()),
            };
        }
        Ok(value)
    }

    /// A column, perhaps after its table's name, and then any fields within it.
    fn path(&mut self, path: &[Ident]) -> Result<BoundExpr> {
        let is_table =
            path.len() > 1 && self.columns.iter().any(|column| column.table.as_ref() == Some(&path[0].value));
        let (name, fields) = (&path[usize::from(is_table)], &path[1 + usize::from(is_table)..]);
        let visible =
            self.columns.iter().filter(|column| !is_table || column.table.as_ref() == Some(&path[0].value));
        let mut found = visible.clone().filter(|column| column.name == name.value);
        let column = match (found.next(), found.next()) {
            (Some(column), None) => column,
            (Some(_), Some(_)) => {
                return Err(SqlError::new(
                    name.span,
                    format!("there is more than one column `{}`", name.value),
                ));
            }
            (None, _) => {
                let tables = self
                    .columns
                    .iter()
                    .filter_map(|column| column.table.as_deref())
                    .filter(|_| !fields.is_empty());
                let hint =
                    did_you_mean(&name.value, visible.map(|column| column.name.as_str()).chain(tables));
                return Err(SqlError::new(name.span, format!("unknown column `{}`{hint}", name.value)));
            }
        };
        let value = match &self.grouping {
            Some(grouping) => grouping.column(column).map_err(|message| SqlError::new(name.span, message))?,
            None => column.value.clone(),
        };
        fields.iter().try_fold(value, |row, field| {
            operators::field(row, &field.value).map_err(|message| SqlError::new(field.span, message))
        })
    }

    fn function(&mut self, function: &Function) -> Result<BoundExpr> {
        let name = upper_name(function);
        refuse_modifiers(function)?;
        if let Some(own) = self.extensions.and_then(|extensions| extensions.functions.get(&name)) {
            return Ok(own.call(&name, self.all(plain_arguments(function)?)?)?);
        }
        let per_row = self.ungrouped();
        if let Some(grouping) = &mut self.grouping
            && let Some(value) = grouping.function(&name, function, per_row)?
        {
            return Ok(value);
        }
        if AGGREGATES.contains(&name.as_str()) {
            return Err(format!("{name} {MISPLACED_AGGREGATE}").into());
        }
        match (name.as_str(), &plain_arguments(function)?[..]) {
            ("CURRENT_WATERMARK", [time]) => {
                let time = self.bind(time)?;
                let index = self
                    .watermark_column
                    .filter(|_| self.grouping.is_none() && self.role_of(&time).is_event_time());
                let index = index
                    .ok_or_else(|| "CURRENT_WATERMARK takes the event-time column of a row".to_owned())?;
                Ok(BoundExpr::column(index, time.data_type, "CURRENT_WATERMARK".into()))
            }
            ("PROCTIME", []) => Ok(BoundExpr::null(&PROCESSING_TIME)),
            ("TIMESTAMPADD" | "TIMESTAMPDIFF", [Expr::Identifier(unit), rest @ ..]) => {
                let unit = BoundExpr::literal(unit.value.to_uppercase().into());
                Ok(functions::call(&name, [vec![unit], self.all(rest.iter().copied())?].concat())?)
            }
            (_, args) => self.call(&name, args.iter().copied()),
        }
    }
}

fn operator_of(op: &BinaryOperator) -> Result<Operator, String> {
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
