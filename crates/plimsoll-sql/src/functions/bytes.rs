//! Hashes, and the spellings of bytes.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use plimsoll_connectors::text::quoted;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::by_row::{by_row, values_by_row};
use super::{Call, Definition};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast_plain;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("MD5", 1..=1, hash::<md5::Md5>),
    ("SHA1", 1..=1, hash::<sha1::Sha1>),
    ("SHA224", 1..=1, hash::<Sha224>),
    ("SHA256", 1..=1, hash::<Sha256>),
    ("SHA384", 1..=1, hash::<Sha384>),
    ("SHA512", 1..=1, hash::<Sha512>),
    ("SHA2", 2..=2, |call| {
        call.with_any(&[(1, 256.into())], |call| match call.constant_integer(1, 0)? {
            bits @ (224 | 256 | 384 | 512) => call.other(&format!("SHA{bits}"), &call.args[..1]),
            _ => Err("SHA2 has 224, 256, 384 or 512 bits".into()),
        })
    }),
    ("TO_BASE64", 1..=1, |call| text_of(call.name, &call, |bytes| Ok(STANDARD.encode(bytes)))),
    ("FROM_BASE64", 1..=1, |call| {
        text_of(call.name, &call, |text| match STANDARD_PAD_INDIFFERENT.decode(text) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into()),
            Err(_) => Err(format!("{} is not base64", quoted(text))),
        })
    }),
    ("BIN", 1..=1, |call| by_row(&call, "i", |_, numbers| Ok(Some(format!("{:b}", numbers[0]).into())))),
    ("HEX", 1..=1, |call| match call.args[0].data_type.is_integer() {
        true => by_row(&call, "i", |_, numbers| Ok(Some(format!("{:X}", numbers[0]).into()))),
        false => text_of(call.name, &call, |bytes| Ok(hex::encode_upper(bytes))),
    }),
    ("UNHEX", 1..=1, |call| {
        values_by_row(&call, "s", |texts, _| {
            let (odd, pairs) = texts[0].as_bytes().split_at(texts[0].len() % 2);
            let bytes = hex::decode(pairs).ok().filter(|_| odd.iter().all(u8::is_ascii_hexdigit));
            Ok(bytes.map(|bytes| [vec![0; odd.len()], bytes].concat()))
        })
    }),
    ("ENCODE", 2..=2, |call| {
        call.with_any(&[(1, "UTF-8".into())], |call| {
            let charset = Charset::of(&call)?;
            values_by_row(&call, "ss", move |texts, _| Ok(Some(charset.encode(texts[0]))))
        })
    }),
    ("DECODE", 2..=2, |call| {
        call.with_any(&[(1, "UTF-8".into())], |call| {
            let charset = Charset::of(&call)?;
            text_of(&format!("DECODE {charset:?}"), &call, move |bytes| Ok(charset.decode(bytes)))
        })
    }),
];

impl Call {
    /// A string stands for its UTF-8.
    pub(super) fn bytes(&self, index: usize) -> Result<BoundExpr, String> {
        let fits = |data_type: &DataType| matches!(data_type, DataType::Utf8 | DataType::Binary);
        cast_plain(self.checked(index, "a string or bytes", fits)?, &DataType::Binary)
    }
}

/// A function of the first argument's bytes.
fn text_of(
    name: &str,
    call: &Call,
    function: impl Fn(&[u8]) -> Result<String, String> + Send + Sync + 'static,
) -> Result<BoundExpr, String> {
    Ok(BoundExpr::kernel(name, &[call.bytes(0)?], DataType::Utf8, move |args| {
        let texts = args[0].as_binary::<i32>().iter().map(|bytes| bytes.map(&function).transpose());
        Ok(Arc::new(texts.collect::<Result<StringArray, _>>().map_err(ArrowError::ComputeError)?))
    }))
}

fn hash<H: Digest>(call: Call) -> Result<BoundExpr, String> {
    text_of(call.name, &call, |bytes| Ok(hex::encode(H::digest(bytes))))
}

/// Those that Flink documents. The web's encodings of these names are others, and cannot write UTF-16.
#[derive(Debug, Clone, Copy)]
enum Charset {
    Utf8,
    /// Each character up to this one is its byte.
    UpTo(u8),
    Utf16 {
        is_big_endian: bool,
        has_mark: bool,
    },
}

impl Charset {
    fn of(call: &Call) -> Result<Self, String> {
        let name = call.constant_string(1, "")?;
        Ok(match name.to_uppercase().replace(['-', '_'], "").as_str() {
            "UTF8" => Self::Utf8,
            "USASCII" | "ASCII" => Self::UpTo(0x7f),
            "ISO88591" | "LATIN1" => Self::UpTo(0xff),
            name @ ("UTF16" | "UTF16BE" | "UTF16LE") => {
                Self::Utf16 { is_big_endian: name != "UTF16LE", has_mark: name == "UTF16" }
            }
            _ => {
                return Err(format!(
                    "'{name}' is not US-ASCII, ISO-8859-1, UTF-8, UTF-16BE, UTF-16LE or UTF-16"
                ));
            }
        })
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::UpTo(last) => text
                .chars()
                .map(|c| u8::try_from(c).ok().filter(|&byte| byte <= last).unwrap_or(b'?'))
                .collect(),
            Self::Utf16 { is_big_endian, has_mark } => {
                let units =
                    (has_mark && !text.is_empty()).then_some(0xfeff).into_iter().chain(text.encode_utf16());
                units.flat_map(if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect()
            }
        }
    }

    fn decode(self, bytes: &[u8]) -> String {
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes).into(),
            Self::UpTo(last) => bytes
                .iter()
                .map(|&byte| if byte <= last { byte.into() } else { char::REPLACEMENT_CHARACTER })
                .collect(),
            Self::Utf16 { has_mark: true, .. } => encoding_rs::UTF_16BE.decode(bytes).0.into(),
            Self::Utf16 { is_big_endian: true, .. } => {
                encoding_rs::UTF_16BE.decode_without_bom_handling(bytes).0.into()
            }
            Self::Utf16 { .. } => encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0.into(),
        }
    }
}
