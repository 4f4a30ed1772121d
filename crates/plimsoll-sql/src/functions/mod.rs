//! Scalar functions, under Flink's names.

mod conditional;
mod date_reader;
mod json;
mod math;
mod parsing;
#[cfg(test)]
mod reference;
mod strings;
pub(crate) mod time;

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use plimsoll_connectors::did_you_mean;

use crate::query::AGGREGATES;
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast;
use crate::types::{TIMESTAMP_MS, type_name};

/// These would give one input more than one answer.
const UNREPEATABLE: &str = "CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_ROW_TIMESTAMP LOCALTIME LOCALTIMESTAMP NOW PROCTIME RAND RAND_INTEGER UUID";

type Build = fn(Call) -> Result<BoundExpr, String>;

/// Names apart by spaces, how many arguments they take, and how a call is built.
type Definition = (&'static str, RangeInclusive<usize>, Build);

const MANY: usize = usize::MAX;

fn definitions() -> impl Iterator<Item = &'static Definition> {
    [conditional::FUNCTIONS, math::FUNCTIONS, strings::FUNCTIONS, time::FUNCTIONS].into_iter().flatten()
}

fn definition(name: &str) -> Result<&'static Definition, String> {
    if UNREPEATABLE.split(' ').any(|known| known == name) {
        return Err(format!("{name} is not supported, since a job gives the same answer on every run"));
    }
    definitions().find(|(names, ..)| names.split(' ').any(|known| known == name)).ok_or_else(|| {
        let scalars = definitions().flat_map(|(names, ..)| names.split(' '));
        let known = scalars.chain(AGGREGATES.iter().copied()).chain(["CURRENT_WATERMARK"]);
        match name {
            "ROW" => "making a ROW is not supported".into(),
            _ => format!("unknown function {name}{}", did_you_mean(name, known)),
        }
    })
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    definition(name).map(drop)
}

/// `name` is in upper case.
pub(crate) fn call(name: &str, args: Vec<BoundExpr>) -> Result<BoundExpr, String> {
    let (names, counts, build) = definition(name)?;
    if !counts.contains(&args.len()) {
        let wanted = match (*counts.start(), *counts.end()) {
            (least, MANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return Err(format!("{name} takes {wanted} argument(s), not {}", args.len()));
    }
    build(Call { name: names.split(' ').next().unwrap_or(names), args })
}

/// A call's arguments, to be taken as the types that the function wants.
pub(crate) struct Call {
    name: &'static str,
    args: Vec<BoundExpr>,
}

impl Call {
    fn checked(
        &self,
        index: usize,
        wanted: &str,
        fits: impl Fn(&DataType) -> bool,
    ) -> Result<BoundExpr, String> {
        match &self.args[index] {
            arg if fits(&arg.data_type) || arg.data_type == DataType::Null => Ok(arg.clone()),
            arg => Err(format!(
                "argument {} of {} must be {wanted}, not {}",
                index + 1,
                self.name,
                type_name(&arg.data_type)
            )),
        }
    }

    fn string(&self, index: usize) -> Result<BoundExpr, String> {
        cast(self.checked(index, "a string", |data_type| *data_type == DataType::Utf8)?, &DataType::Utf8)
    }

    fn strings(&self) -> Result<Vec<BoundExpr>, String> {
        (0..self.args.len()).map(|index| self.string(index)).collect()
    }

    fn integer(&self, index: usize) -> Result<BoundExpr, String> {
        cast(self.checked(index, "an integer", DataType::is_integer)?, &DataType::Int64)
    }

    fn number(&self, index: usize) -> Result<BoundExpr, String> {
        let number = self.checked(index, "a number", DataType::is_numeric)?;
        Ok(if number.data_type == DataType::Null { BoundExpr::null(&DataType::Int32) } else { number })
    }

    fn double(&self, index: usize) -> Result<BoundExpr, String> {
        cast(self.number(index)?, &DataType::Float64)
    }

    /// A timestamp of any precision. A date or a string is taken for one.
    fn timestamp(&self, index: usize) -> Result<BoundExpr, String> {
        let fits = |data_type: &DataType| {
            matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8)
        };
        match self.checked(index, "a timestamp", fits)? {
            time @ BoundExpr { data_type: DataType::Timestamp(..), .. } => Ok(time),
            other => cast(other, &TIMESTAMP_MS),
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
        match self.args.get(index).map(BoundExpr::constant) {
            None => Ok(default),
            Some(Some(&ScalarValue::Int32(Some(value)))) => Ok(value),
            Some(_) => Err(format!("argument {} of {} must be a constant INT", index + 1, self.name)),
        }
    }
}
