//! The typed tree of an expression. It is what plans compare and rewrite, and DataFusion evaluates it once
//! it has been [compiled](compile).

pub(crate) mod cast;
pub(crate) mod compile;
pub(crate) mod decimal;
pub(crate) mod literal;
pub(crate) mod nested;
pub(crate) mod operators;
pub(crate) mod time_text;
pub(crate) mod zone;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{ColumnarValue, Operator, ScalarUDF, Volatility, create_udf};
use plimsoll_connectors::text::{TimeStyle, renderer};

use crate::types::{NOISE, instant, type_name};

/// Longer definitions are replaced by their hash, since views can double them at every level.
const MAX_TEXT_BYTES: usize = 400;

/// Starts the text of a sum's carry. It sorts after those of the other aggregates.
pub(crate) const CARRY: &str = "~CARRY";

type Kernel = dyn Fn(&[ArrayRef]) -> Result<ArrayRef, ArrowError> + Send + Sync;

/// Two are equal if their trees are, whatever their texts.
#[derive(Clone)]
pub(crate) struct BoundExpr {
    node: Arc<Node>,
    pub data_type: DataType,
    /// The tree as it was bound, in terms of the tables' columns, whatever the job's formatting and aliases.
    /// Checkpoints know a value by it, so its spelling must not change, and no rewrite changes it.
    pub text: String,
    /// The nodes of the tree, where a shared part counts each time.
    pub size: usize,
    pub depth: usize,
    pub origin: Origin,
    hash: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Written,
    /// A cast that was put in to make two types mix.
    Coercion,
    /// A string from outside the job, which may stand for a value of any type.
    Parameter,
    /// A string that a function has written as JSON, which another puts in as it is.
    Json,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Column(usize),
    Literal(ScalarValue),
    /// The time at which the row arrived.
    Clock,
    /// Random bits, of which each row has one set. With this and the clock, every call is a pure function.
    Noise,
    Call(Callee, Vec<BoundExpr>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CallKind {
    Operator(Operator),
    Not,
    IsNull,
    /// The conditions, their results, and the result otherwise.
    Case,
    Like,
    Cast,
    Field,
    /// It has a result for any arguments.
    Total,
    Function,
}

/// Its kind and its name tell it from every other function of the same arguments.
#[derive(Clone)]
pub(crate) struct Callee {
    pub kind: CallKind,
    pub name: Arc<str>,
    saved_name: Arc<str>,
    /// With none, DataFusion has an expression of this kind.
    function: Option<Arc<ScalarUDF>>,
}

impl PartialEq for Callee {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.name) == (other.kind, &other.name)
    }
}

impl Eq for Callee {}

impl Hash for Callee {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.kind, &self.name).hash(state);
    }
}

impl PartialEq for BoundExpr {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
            && self.data_type == other.data_type
            && (Arc::ptr_eq(&self.node, &other.node) || self.node == other.node)
    }
}

impl Eq for BoundExpr {}

impl Hash for BoundExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

pub(crate) fn bounded_text(text: String) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    format!(
        "{}...#{:016x}",
        &text[..text.floor_char_boundary(60)],
        plimsoll_engine::keys::hash(text.as_bytes())
    )
}

impl BoundExpr {
    fn new(node: Node, data_type: DataType, text: String) -> Self {
        let args = if let Node::Call(_, args) = &node { &args[..] } else { &[] };
        let size = args.iter().fold(1, |size: usize, arg| size.saturating_add(arg.size));
        let (depth, mut hasher) =
            (1 + args.iter().map(|arg| arg.depth).max().unwrap_or(0), DefaultHasher::new());
        match &node {
            Node::Literal(_) => text.hash(&mut hasher),
            other => other.hash(&mut hasher),
        }
        Self {
            node: node.into(),
            data_type,
            text,
            size,
            depth,
            origin: Origin::Written,
            hash: hasher.finish(),
        }
    }

    pub fn column(index: usize, data_type: DataType, text: String) -> Self {
        Self::new(Node::Column(index), data_type, text)
    }

    pub fn clock() -> Self {
        Self::new(Node::Clock, instant(TimeUnit::Millisecond), "CLOCK".into())
    }

    pub fn noise() -> Self {
        Self::new(Node::Noise, NOISE, "NOISE".into())
    }

    pub fn literal(value: ScalarValue) -> Self {
        let mut text = Vec::new();
        match (&value, value.to_array()) {
            (ScalarValue::DurationMillisecond(Some(ms)), _) => text.extend(format!("{ms} ms").bytes()),
            (ScalarValue::IntervalYearMonth(Some(months)), _) => {
                text.extend(format!("{months} months").bytes())
            }
            (_, Ok(array)) if !value.is_null() => renderer(&array, TimeStyle::Sql)(0, &mut text),
            _ => text.extend(b"NULL"),
        }
        let (text, data_type) = (String::from_utf8_lossy(&text), value.data_type());
        let text = match data_type {
            DataType::Utf8 if !value.is_null() => format!("'{}'", text.replace('\'', "''")),
            DataType::Int32 | DataType::Boolean | DataType::Null => text.into(),
            _ => format!("{} {text}", type_name(&data_type)),
        };
        Self::new(Node::Literal(value), data_type, bounded_text(text))
    }

    pub fn null(data_type: &DataType) -> Self {
        Self::literal(ScalarValue::try_new_null(data_type).unwrap_or(ScalarValue::Null))
    }

    /// It is worked out now if its arguments are all constants.
    fn call(callee: Callee, args: Vec<Self>, data_type: DataType) -> Self {
        let (name, texts) = (&callee.saved_name, Vec::from_iter(args.iter().map(|arg| arg.text.as_str())));
        let text = match texts[..] {
            [row] if callee.kind == CallKind::Field => format!("{row}.{name}"),
            [left, right] if !name.starts_with(char::is_alphabetic) => {
                bounded_text(format!("({left} {name} {right})"))
            }
            _ => bounded_text(format!("{name}({})", texts.join(", "))),
        };
        let is_constant = args.iter().all(|arg| arg.constant().is_some());
        let call = Self::new(Node::Call(callee, args), data_type, text);
        is_constant.then(|| call.evaluate_constant().ok()).flatten().map_or(call, Self::literal)
    }

    /// One of DataFusion's own kinds of expression.
    pub fn of(kind: CallKind, name: &str, args: &[Self], data_type: DataType) -> Self {
        Self::call(
            Callee { kind, name: name.into(), saved_name: name.into(), function: None },
            args.into(),
            data_type,
        )
    }

    /// A call of one of DataFusion's functions, whose arguments already have the types that it takes.
    pub fn library(name: &str, function: Arc<ScalarUDF>, args: &[Self], data_type: DataType) -> Self {
        let callee = Callee {
            kind: CallKind::Function,
            name: name.into(),
            saved_name: name.into(),
            function: Some(function),
        };
        Self::call(callee, args.into(), data_type)
    }

    /// A function of whole columns. `name` must tell it from every other function of the same arguments.
    pub fn kernel(
        name: &str,
        args: &[Self],
        data_type: DataType,
        kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef, ArrowError> + Send + Sync + 'static,
    ) -> Self {
        Self::kernel_of(name, args, data_type, ColumnarValue::values_to_arrays, Box::new(kernel))
    }

    /// The same, but a constant is given as a column of one row.
    pub fn kernel_of_short_constants(
        name: &str,
        args: &[Self],
        data_type: DataType,
        kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef, ArrowError> + Send + Sync + 'static,
    ) -> Self {
        let columns = |values: &[ColumnarValue]| values.iter().map(|value| value.to_array(1)).collect();
        Self::kernel_of(name, args, data_type, columns, Box::new(kernel))
    }

    fn kernel_of(
        name: &str,
        args: &[Self],
        data_type: DataType,
        columns: fn(&[ColumnarValue]) -> Result<Vec<ArrayRef>, DataFusionError>,
        kernel: Box<Kernel>,
    ) -> Self {
        let call = move |values: &[ColumnarValue]| {
            let result = kernel(&columns(values)?)?;
            Ok(match values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_))) {
                true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
                false => ColumnarValue::Array(result),
            })
        };
        let types = args.iter().map(|arg| arg.data_type.clone()).collect();
        let function = create_udf(name, types, data_type.clone(), Volatility::Immutable, Arc::new(call));
        Self::library(name, Arc::new(function), args, data_type)
    }

    /// A call that has been folded stays as it is.
    fn with_callee(self, change: impl FnOnce(&mut Callee)) -> Self {
        let Node::Call(mut callee, args) = Node::clone(&self.node) else { return self };
        change(&mut callee);
        Self::call(callee, args, self.data_type)
    }

    /// Says what a kernel is, for those who look at the tree.
    pub fn of_kind(self, kind: CallKind) -> Self {
        self.with_callee(|callee| callee.kind = kind)
    }

    /// The same call, under another name in its text.
    pub fn saved_as(self, name: &str) -> Self {
        self.with_callee(|callee| callee.saved_name = name.into())
    }

    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    pub fn described_as(self, text: String) -> Self {
        Self { text, ..self }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        if let Node::Literal(value) = self.node() { Some(value) } else { None }
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Node::Column(index) = *self.node { Some(index) } else { None }
    }

    /// Its kind and its arguments, if it is a call.
    pub fn as_call(&self) -> Option<(CallKind, &[Self])> {
        if let Node::Call(callee, args) = self.node() { Some((callee.kind, args)) } else { None }
    }

    pub fn args(&self) -> &[Self] {
        self.as_call().map_or(&[], |(_, args)| args)
    }

    /// The value as it was before it was made to mix with another.
    pub fn uncoerced(&self) -> &Self {
        match (self.origin, self.args()) {
            (Origin::Coercion, [value]) => value,
            _ => self,
        }
    }

    /// A carry has no state, so it is no part of a signature.
    pub fn is_carry(&self) -> bool {
        self.text.starts_with(CARRY)
    }

    /// Itself and all its parts, in the order of its text.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || unvisited.pop().inspect(|part| unvisited.extend(part.args().iter().rev())))
    }

    pub fn columns(&self) -> BTreeSet<usize> {
        self.parts().filter_map(Self::as_column).collect()
    }

    pub fn has(&self, leaf: &Node) -> bool {
        self.parts().any(|part| part.node() == leaf)
    }

    /// Whether it can give two values for the same columns.
    pub fn is_volatile(&self) -> bool {
        self.has(&Node::Clock) || self.has(&Node::Noise)
    }

    /// Whether it could reject some row.
    pub fn may_fail(&self) -> bool {
        self.parts().any(|part| match part.as_call() {
            Some((CallKind::Operator(Operator::Divide | Operator::Modulo) | CallKind::Function, _)) => true,
            Some((CallKind::Operator(_), _)) => part.data_type.is_temporal(),
            Some((CallKind::Cast, args)) => !args[0].data_type.is_primitive(),
            _ => false,
        })
    }

    /// The conditions that it joins by `AND`.
    pub fn conjuncts(&self) -> Vec<Self> {
        match self.as_call() {
            Some((CallKind::Operator(Operator::And), args)) => {
                args.iter().flat_map(Self::conjuncts).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// The tree with each outermost part replaced for which `replacement` has one. Its text follows.
    pub fn replaced(&self, replacement: &mut dyn FnMut(&Self) -> Option<Self>) -> Self {
        replacement(self).unwrap_or_else(|| {
            let Node::Call(callee, args) = self.node() else { return self.clone() };
            let args = args.iter().map(|arg| arg.replaced(replacement)).collect();
            Self { origin: self.origin, ..Self::call(callee.clone(), args, self.data_type.clone()) }
        })
    }

    /// The same value, over columns with other numbers.
    pub fn renumbered(&self, number: impl Fn(usize) -> usize) -> Self {
        let mut renumber = |part: &Self| {
            Some(Self::column(number(part.as_column()?), part.data_type.clone(), part.text.clone()))
        };
        self.replaced(&mut renumber).described_as(self.text.clone())
    }
}
