//! `PRINTF`, with the conversions of Java's `Formatter`. A format that does not fit its arguments gives NULL.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use regex::Regex;

use super::{Definition, MANY};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast;
use crate::types::type_name;

pub(super) const FUNCTIONS: &[Definition] = &[("PRINTF", 1..=MANY, |call| {
    call.string(0)?;
    let types = Vec::from_iter(call.args.iter().map(|arg| arg.data_type.clone()));
    let texts = call.args.iter().map(|arg| cast(arg.clone(), &DataType::Utf8, call.zone));
    Ok(BoundExpr::kernel(
        &format!("PRINTF OF {:?}", Vec::from_iter(types.iter().map(type_name))),
        &texts.collect::<Result<Vec<_>, _>>()?,
        DataType::Utf8,
        move |args| {
            let mut last: Option<(&str, Vec<Specifier>)> = None;
            let texts = args[0].as_string::<i32>().iter().enumerate().map(|(row, format)| {
                let format = format?;
                last.take_if(|(known, _)| *known != format);
                formatted(
                    format,
                    &last.get_or_insert_with(|| (format, specifiers(format))).1,
                    (args, &types),
                    row,
                )
            });
            Ok(Arc::new(texts.collect::<StringArray>()))
        },
    ))
})];

/// Its argument, flags, width, precision and conversion. A width has four digits at most.
static SPECIFIER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%(?:([0-9]+)\$)?([-#+ 0,(<]*)([0-9]{1,4})?(?:\.([0-9]{1,4}))?(.?)").expect("it is valid")
});

fn specifiers(format: &str) -> Vec<Specifier<'_>> {
    let specifiers = SPECIFIER.captures_iter(format).map(|found| {
        let number = |group: usize| found.get(group)?.as_str().parse::<usize>().ok();
        Specifier {
            bytes: found.get_match().range(),
            argument: number(1),
            flags: found.get(2).map_or("", |flags| flags.as_str()),
            width: number(3),
            precision: number(4),
            conversion: found[5].chars().next(),
        }
    });
    specifiers.collect()
}

fn formatted(
    format: &str,
    specifiers: &[Specifier],
    (args, types): (&[ArrayRef], &[DataType]),
    row: usize,
) -> Option<String> {
    let text_of = |index: usize| args[index].is_valid(row).then(|| args[index].as_string::<i32>().value(row));
    let (mut result, mut from, mut next, mut last) = (String::new(), 0, 0, 0);
    for specifier in specifiers {
        let conversion = specifier.conversion?;
        let text = match conversion {
            '%' => "%".into(),
            'n' => "\n".into(),
            _ => {
                next += usize::from(specifier.argument.is_none() && !specifier.has('<'));
                last = if specifier.has('<') { last } else { specifier.argument.unwrap_or(next) };
                let data_type = types.get(last).filter(|_| last > 0)?;
                specifier.convert(conversion.to_ascii_lowercase(), text_of(last), data_type)?
            }
        };
        let text = specifier.padded(if conversion.is_uppercase() { text.to_uppercase() } else { text })?;
        result.extend([&format[from..specifier.bytes.start], &text]);
        from = specifier.bytes.end;
    }
    Some(result + &format[from..])
}

struct Specifier<'a> {
    bytes: Range<usize>,
    argument: Option<usize>,
    flags: &'a str,
    width: Option<usize>,
    precision: Option<usize>,
    conversion: Option<char>,
}

impl Specifier<'_> {
    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn padded(&self, text: String) -> Option<String> {
        match self.width {
            None => (!self.has('-') && !self.has('0')).then_some(text),
            Some(width) if self.has('-') => Some(format!("{text:<width$}")),
            Some(width) => Some(format!("{text:>width$}")),
        }
    }

    /// `text` is the argument, cast to a string.
    fn convert(&self, conversion: char, text: Option<&str>, data_type: &DataType) -> Option<String> {
        let cut = |text: &str| Some(text.chars().take(self.precision.unwrap_or(usize::MAX)).collect());
        let integer = || text?.parse::<i64>().ok().filter(|_| data_type.is_integer());
        match (conversion, text) {
            ('d' | 'x' | 'o' | 'c', _) if self.precision.is_some() => None,
            ('b' | 's', Some(text)) if *data_type == DataType::Boolean => cut(&text.to_lowercase()),
            ('b', _) => cut(&text.is_some().to_string()),
            ('s' | 'd' | 'x' | 'o' | 'c' | 'f' | 'e' | 'g', None) => cut("null"),
            ('s', Some(text)) => cut(text),
            ('c', _) => char::from_u32(integer()?.try_into().ok()?).map(Into::into),
            ('d', _) => Some(self.signed(integer()? < 0, "", &integer()?.unsigned_abs().to_string())),
            ('x' | 'o', _) => {
                let bits =
                    integer()?.cast_unsigned() & (u64::MAX >> (64 - 8 * data_type.primitive_width()?));
                let (prefix, digits) =
                    if conversion == 'x' { ("0x", format!("{bits:x}")) } else { ("0", format!("{bits:o}")) };
                Some(self.signed(false, if self.has('#') { prefix } else { "" }, &digits))
            }
            ('f' | 'e' | 'g', Some(text)) if data_type.is_floating() => match text.parse::<f64>().ok()? {
                value if value.is_finite() => {
                    Some(self.signed(value.is_sign_negative(), "", &self.digits(conversion, value.abs())))
                }
                _ => Some(text.into()),
            },
            _ => None,
        }
    }

    fn signed(&self, is_negative: bool, prefix: &str, digits: &str) -> String {
        let (before, after) = match is_negative {
            true if self.has('(') => ("(", ")"),
            true => ("-", ""),
            false if self.has('+') => ("+", ""),
            false => (if self.has(' ') { " " } else { prefix }, ""),
        };
        let (mut digits, whole) = (digits.to_owned(), digits.find('.').unwrap_or(digits.len()));
        (1..whole)
            .rev()
            .skip(2)
            .step_by(3)
            .filter(|_| self.has(','))
            .for_each(|place| digits.insert(place, ','));
        let width =
            self.width.filter(|_| self.has('0')).unwrap_or(0).saturating_sub(before.len() + after.len());
        format!("{before}{digits:0>width$}{after}")
    }

    /// Java rounds the shortest decimal spelling, with halves up.
    fn digits(&self, conversion: char, value: f64) -> String {
        let precision = self.precision.unwrap_or(6) as i32;
        let exponent_of = |value: f64| {
            format!("{value:e}").split_once('e').and_then(|(_, it)| it.parse().ok()).unwrap_or(0)
        };
        let places = match conversion {
            'f' => precision,
            'e' => precision - exponent_of(value),
            _ => precision.max(1) - 1 - exponent_of(value),
        };
        let value = super::math::rounded(value, places);
        let exponent: i32 = exponent_of(value);
        let plain = |text: String, places: i32| {
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            if places > 0 {
                format!("{whole}.{fraction:0<places$.places$}", places = places as usize)
            } else {
                whole.into()
            }
        };
        match (conversion, if conversion == 'g' { precision.max(1) - 1 } else { precision }) {
            ('f', places) => plain(value.to_string(), places),
            ('g', places) if (-4..=places).contains(&exponent) => plain(value.to_string(), places - exponent),
            (_, places) => {
                format!("{}e{exponent:+03}", plain(format!("{value:e}").split('e').take(1).collect(), places))
            }
        }
    }
}
