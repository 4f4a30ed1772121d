//! Scalar functions, under Flink's names.

pub(crate) mod arrays;
mod by_row;
mod bytes;
pub(crate) mod clock;
mod conditional;
mod date_reader;
mod fields;
mod fit;
pub(crate) mod json;
mod maps;
mod math;
mod moments;
mod parsing;
mod patterns;
mod printf;
mod random;
#[cfg(test)]
mod reference;
mod search;
mod strings;
pub(crate) mod time;
mod urls;
mod values;
mod varying;
pub(crate) mod window;

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use plimsoll_connectors::did_you_mean;
use plimsoll_engine::Zone;

pub(crate) use self::fit::fit;
use crate::scalar::BoundExpr;
use crate::scalar::cast::{cast, cast_plain};
use crate::scalar::literal::as_number;
use crate::syntax::call::AGGREGATES;
use crate::types::{TIMESTAMP_MS, type_name};

/// These may be called by their name alone.
pub(crate) const WITHOUT_BRACKETS: &[&str] = &[
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "PI",
    "CURRENT_DATABASE",
];

type Build = fn(Call) -> Result<BoundExpr, String>;

/// Names apart by commas, how many arguments they take, and how a call is built.
type Definition = (&'static str, RangeInclusive<usize>, Build);

const MANY: usize = usize::MAX;

/// Under the titles that the manual gives them.
const SECTIONS: &[(&str, &[&[Definition]])] = &[
    ("Choices", &[conditional::FUNCTIONS]),
    ("Numbers", &[math::FUNCTIONS]),
    ("Strings", &[strings::FUNCTIONS, search::FUNCTIONS, printf::FUNCTIONS]),
    ("Regular expressions", &[patterns::FUNCTIONS]),
    ("Bytes, hashes and URLs", &[bytes::FUNCTIONS, urls::FUNCTIONS]),
    ("Dates and times", &[time::FUNCTIONS]),
    ("The clock and chance", &[clock::FUNCTIONS, random::FUNCTIONS]),
    ("Arrays", &[arrays::FUNCTIONS]),
    ("Maps and rows", &[maps::FUNCTIONS]),
    ("JSON", &[json::reading::FUNCTIONS, json::FUNCTIONS]),
    ("About a value", &[values::FUNCTIONS]),
];

fn definitions() -> impl Iterator<Item = &'static Definition> {
    SECTIONS.iter().flat_map(|(_, tables)| tables.iter().copied().flatten())
}

/// Those of the aggregates too.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let scalars = definitions().flat_map(|(names, ..)| names.split(", "));
    scalars.chain(AGGREGATES.iter().copied()).chain(["CURRENT_WATERMARK"])
}

fn definition(name: &str) -> Result<&'static Definition, String> {
    let found = definitions().find(|(names, ..)| names.split(", ").any(|known| known == name));
    found.ok_or_else(|| format!("unknown function {name}{}", did_you_mean(name, names())))
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    definition(name).map(drop)
}

/// `name` is in upper case.
pub(crate) fn call(name: &str, args: Vec<BoundExpr>, zone: Zone) -> Result<BoundExpr, String> {
    call_with(name, args, Vec::new(), zone)
}

/// The same, with the clauses of a JSON function.
pub(crate) fn call_with(
    name: &str,
    args: Vec<BoundExpr>,
    clauses: Vec<(String, BoundExpr)>,
    zone: Zone,
) -> Result<BoundExpr, String> {
    let (names, counts, build) = definition(name)?;
    if !counts.contains(&args.len()) {
        let wanted = match (*counts.start(), *counts.end()) {
            (least, MANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return Err(format!("{name} takes {wanted} argument(s), not {}", args.len()));
    }
    build(Call { name: names.split(", ").next().unwrap_or(names), args, clauses, zone })
}

/// A call's arguments, to be taken as the types that the function wants.
#[derive(Clone)]
pub(crate) struct Call {
    name: &'static str,
    args: Vec<BoundExpr>,
    clauses: Vec<(String, BoundExpr)>,
    zone: Zone,
}

impl Call {
    fn of(name: &'static str, args: Vec<BoundExpr>, zone: Zone) -> Self {
        Self { name, args, clauses: Vec::new(), zone }
    }

    fn clause(&self, name: &str) -> Option<&BoundExpr> {
        self.clauses.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// The words of a clause, such as the `NULL` of `NULL ON ERROR`.
    fn words_of(&self, name: &str) -> Option<&str> {
        self.clause(name)?.constant()?.try_as_str()?
    }

    /// With its clauses, which tell it from other calls of the same arguments.
    fn full_name(&self) -> String {
        self.clauses
            .iter()
            .fold(self.name.into(), |so_far, (name, value)| format!("{so_far} {name} {}", value.text))
    }

    /// Calls another function.
    fn other(&self, name: &str, args: impl Into<Vec<BoundExpr>>) -> Result<BoundExpr, String> {
        call(name, args.into(), self.zone)
    }

    fn all(&self, take: fn(&Self, usize) -> Result<BoundExpr, String>) -> Result<Vec<BoundExpr>, String> {
        (0..self.args.len()).map(|index| take(self, index)).collect()
    }

    fn checked(
        &self,
        index: usize,
        wanted: &str,
        fits: impl Fn(&DataType) -> bool,
    ) -> Result<BoundExpr, String> {
        match &self.args[index] {
            arg if fits(&arg.data_type) || arg.data_type == DataType::Null => Ok(arg.clone()),
            arg if fits(&as_number(arg.clone()).data_type) => Ok(as_number(arg.clone())),
            arg => Err(format!(
                "argument {} of {} must be {wanted}, not {}",
                index + 1,
                self.name,
                type_name(&arg.data_type)
            )),
        }
    }

    fn string(&self, index: usize) -> Result<BoundExpr, String> {
        cast_plain(
            self.checked(index, "a string", |data_type| *data_type == DataType::Utf8)?,
            &DataType::Utf8,
        )
    }

    fn strings(&self) -> Result<Vec<BoundExpr>, String> {
        self.all(Self::string)
    }

    fn integer(&self, index: usize) -> Result<BoundExpr, String> {
        cast_plain(self.checked(index, "an integer", DataType::is_integer)?, &DataType::Int64)
    }

    fn number(&self, index: usize) -> Result<BoundExpr, String> {
        let number = self.checked(index, "a number", DataType::is_numeric)?;
        Ok(if number.data_type == DataType::Null { BoundExpr::null(&DataType::Int32) } else { number })
    }

    fn double(&self, index: usize) -> Result<BoundExpr, String> {
        cast_plain(self.number(index)?, &DataType::Float64)
    }

    /// A timestamp of any precision. A date or a string is taken for one.
    fn timestamp(&self, index: usize) -> Result<BoundExpr, String> {
        let fits = |data_type: &DataType| {
            matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8)
        };
        match self.checked(index, "a timestamp", fits)? {
            time @ BoundExpr { data_type: DataType::Timestamp(..), .. } => Ok(time),
            other => cast(other, &TIMESTAMP_MS, self.zone),
        }
    }

    /// `default` stands for an argument that is left out.
    fn constant_string(&self, index: usize, default: &str) -> Result<String, String> {
        match self.args.get(index).map(BoundExpr::constant) {
            None => Ok(default.into()),
            Some(Some(ScalarValue::Utf8(Some(text)))) => Ok(text.clone()),
            Some(_) => Err(format!("argument {} of {} must be a constant string", index + 1, self.name)),
        }
    }

    fn constant_integer(&self, index: usize, default: i32) -> Result<i32, String> {
        let number = self.args.get(index).map(|_| self.integer(index)).transpose()?;
        match number.as_ref().map(BoundExpr::constant) {
            None => Ok(default),
            Some(Some(&ScalarValue::Int64(Some(value)))) => {
                Ok(value.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
            }
            Some(_) => Err(format!("argument {} of {} must be a constant INT", index + 1, self.name)),
        }
    }
}
