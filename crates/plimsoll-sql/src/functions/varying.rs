//! Lets a column stand where a function wants a constant, such as a pattern, a zone or a number of digits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::{interleave, take_arrays};
use arrow::error::ArrowError;
use datafusion_common::ScalarValue;

use super::{Build, Call};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast_array;

/// The calls that are kept built, for as many values.
const KEPT_CALLS: usize = 256;

type Function = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef, ArrowError> + Send + Sync;

impl Call {
    /// `samples` are the arguments that `build` wants constant, each with a value that gives the result its type.
    /// A value that `build` refuses rejects its row.
    pub(super) fn with_any(
        self,
        samples: &[(usize, ScalarValue)],
        build: Build,
    ) -> Result<BoundExpr, String> {
        self.with_any_or(samples, None, build)
    }

    /// The same, but such a value gives `otherwise`, if there is that.
    pub(super) fn with_any_or(
        self,
        samples: &[(usize, ScalarValue)],
        otherwise: Option<ScalarValue>,
        build: Build,
    ) -> Result<BoundExpr, String> {
        let varies = |index: usize| {
            self.args.get(index).is_some_and(|arg| arg.constant().is_none_or(ScalarValue::is_null))
        };
        let (places, samples): (Vec<_>, Vec<_>) =
            samples.iter().filter(|(index, _)| varies(*index)).cloned().unzip();
        if places.is_empty() {
            return build(self);
        }
        for (&place, sample) in places.iter().zip(&samples) {
            if sample.data_type().is_integer() { self.integer(place) } else { self.string(place) }?;
        }
        let typical = samples.clone();
        let (name, args, varying) =
            (format!("{} FOR ANY {places:?}", self.full_name()), self.args.clone(), places.clone());
        let built = move |values: &[ScalarValue]| {
            let mut call = self.clone();
            for (index, arg) in call.args.iter_mut().enumerate().filter(|(_, arg)| arg.constant().is_none()) {
                *arg = BoundExpr::column(index, arg.data_type.clone(), String::new());
            }
            varying
                .iter()
                .zip(values)
                .for_each(|(&place, value)| call.args[place] = BoundExpr::literal(value.clone()));
            build(call).or_else(|why| {
                otherwise.clone().filter(|_| values != samples).map(BoundExpr::literal).ok_or(why)
            })
        };
        let data_type = built(&typical)?.data_type;
        let kept = Mutex::new(HashMap::<Vec<ScalarValue>, Arc<Function>>::new());
        let function_for = move |values: Vec<ScalarValue>| {
            let mut kept = kept.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            if !kept.contains_key(&values) {
                let function = Arc::new(built(&values).map_err(ArrowError::ComputeError)?.as_function());
                if kept.len() == KEPT_CALLS {
                    kept.clear();
                }
                kept.insert(values.clone(), function);
            }
            Ok::<_, ArrowError>(kept[&values].clone())
        };
        Ok(BoundExpr::kernel(&name, &args, data_type.clone(), move |args| {
            let mut groups = HashMap::<Vec<ScalarValue>, Vec<u32>>::new();
            for row in 0..args[0].len() {
                let values = places.iter().map(|&place| ScalarValue::try_from_array(&args[place], row));
                groups.entry(values.collect::<Result<_, _>>()?).or_default().push(row as u32);
            }
            let (mut results, mut picks) = (vec![new_null_array(&data_type, 1)], vec![(0, 0); args[0].len()]);
            for (values, rows) in
                groups.into_iter().filter(|(values, _)| !values.iter().any(ScalarValue::is_null))
            {
                rows.iter()
                    .enumerate()
                    .for_each(|(index, &row)| picks[row as usize] = (results.len(), index));
                let (count, own) = (rows.len(), take_arrays(args, &UInt32Array::from(rows), None)?);
                results.push(cast_array(&function_for(values)?(&own, count)?, &data_type)?);
            }
            interleave(&Vec::from_iter(results.iter().map(AsRef::as_ref)), &picks)
        }))
    }
}
