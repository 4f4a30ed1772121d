//! From a file's bytes to UTF-8 text: gzip, zstd, other encodings and old line ends are undone here.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use plimsoll_engine::{IoContext, Result};

use super::parquet;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const UNREADABLE: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "a zip archive or a workbook; unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "a workbook; save it as CSV"),
    (b"\xfd7zXZ\x00", "compressed with xz; pipe it through `xz -dc`, or use gzip or zstd"),
    (b"BZh91AY&SY", "compressed with bzip2; pipe it through `bzip2 -dc`, or use gzip or zstd"),
    (
        b"PAR1\x15",
        "Parquet, which needs 'format' = 'parquet' and a file that is neither compressed nor piped",
    ),
];
const LACKS_MARK: &str = "it has zero bytes, as UTF-16 does that has no byte-order mark; name the encoding \
                          (utf-16le or utf-16be) with --encoding, or a table's 'encoding'";
/// How much of a file tells its line ends, if it has no LF sooner.
const JUDGED_BYTES: usize = 256 << 10;
const PEEKED_BYTES: u64 = 4 << 10;
/// Settings and tables of figures are far smaller, and are read whole.
const MAX_SMALL_FILE_BYTES: u64 = 16 << 20;

pub(super) type Bytes = Box<dyn Read + Send>;

/// The encoding that the user named. A byte-order mark goes before it, and without either the text is UTF-8.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Charset(pub(super) Option<&'static Encoding>);

impl Charset {
    pub fn is_utf8(self) -> bool {
        self.0.is_none_or(|encoding| encoding == UTF_8)
    }
}

impl std::str::FromStr for Charset {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let encoding = Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(|named| Self(Some(named))).ok_or_else(|| {
            format!("`{label}` is not an encoding such as utf-8, windows-1252, windows-1251 or shift_jis")
        })
    }
}

pub(super) struct Unpacked {
    pub text: Bytes,
    /// The text is the input's own bytes.
    pub is_plain: bool,
}

/// Reads the start of `bytes`, and gives it back with all of them. Of a pipe it waits for a few only.
fn peek(mut bytes: Bytes, is_pipe: bool) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    while !is_pipe && start.len() < JUDGED_BYTES && !start.contains(&b'\n') {
        if bytes.by_ref().take(PEEKED_BYTES.max(start.len() as u64)).read_to_end(&mut start)? == 0 {
            break;
        }
    }
    while is_pipe && start.len() < ZSTD.len() && !start.contains(&b'\n') {
        match read_some(&mut bytes)? {
            // A terminal would wait again.
            more if more.is_empty() => return Ok((start.clone(), Box::new(Cursor::new(start)))),
            more => start.extend(more),
        }
    }
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

pub(super) fn read_some(pipe: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 64 << 10];
    loop {
        match pipe.read(&mut bytes) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            len => {
                bytes.truncate(len?);
                return Ok(bytes);
            }
        }
    }
}

/// Says that it was decompressing which failed.
struct Decompressing<R>(&'static str, R);

impl<R: Read> Read for Decompressing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|cause| match cause.raw_os_error() {
            Some(_) => cause,
            None => io::Error::other(format!("its {} stream is damaged or cut short ({cause})", self.0)),
        })
    }
}

/// Lines that end in CR alone, as spreadsheets on a Mac can save them, are given LF in its place.
struct MacLines(Bytes);

impl MacLines {
    fn are_in(start: &[u8], encoding: &'static Encoding) -> bool {
        // A last CR may be the first half of a CRLF.
        !start.contains(&b'\n')
            && encoding.decode(start).0.trim_end_matches(['\r', '\u{fffd}']).contains('\r')
    }
}

impl Read for MacLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        buffer[..len].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(len)
    }
}

pub(super) fn unpack(bytes: Bytes, charset: Charset, is_pipe: bool) -> io::Result<Unpacked> {
    let (mut start, mut bytes) = peek(bytes, is_pipe)?;
    let is_compressed = start.starts_with(GZIP) || start.starts_with(ZSTD);
    if is_compressed {
        let inner: Bytes = match start.starts_with(GZIP) {
            true => Box::new(Decompressing("gzip", flate2::read::MultiGzDecoder::new(bytes))),
            false => Box::new(Decompressing("zstd", zstd::Decoder::new(bytes)?)),
        };
        (start, bytes) = peek(inner, is_pipe)?;
    }
    if let Some((_, what)) = UNREADABLE.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::other(format!("it is {what}")));
    }
    let encoding = Encoding::for_bom(&start).map(|(marked, _)| marked).or(charset.0).unwrap_or(UTF_8);
    if encoding == UTF_8 && matches!(start[..], [1..=255, 0, ..] | [0, 1..=255, ..]) {
        return Err(io::Error::other(LACKS_MARK));
    }
    if encoding != UTF_8 {
        bytes =
            Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(bytes));
    }
    if MacLines::are_in(&start, encoding) {
        return Ok(Unpacked { text: Box::new(MacLines(bytes)), is_plain: false });
    }
    Ok(Unpacked { text: bytes, is_plain: !is_compressed && encoding == UTF_8 })
}

/// The text of a file whose bytes are `bytes`. If it `takes_parquet`, such a file is given as JSON lines.
pub(super) fn unpack_file(
    path: &Path,
    bytes: Bytes,
    charset: Charset,
    takes_parquet: bool,
) -> io::Result<Unpacked> {
    if takes_parquet && parquet::is_parquet(path) {
        return Ok(Unpacked { text: Box::new(parquet::JsonLines::open(path)?), is_plain: false });
    }
    unpack(bytes, charset, false)
}

/// Whether a file is UTF-8 that is not compressed, with LF or CRLF after its lines.
pub fn is_plain_text(path: &Path) -> io::Result<bool> {
    Ok(unpack(Box::new(File::open(path)?), Charset::default(), false)?.is_plain)
}

/// All of a file that a person wrote, in UTF-8 or under a byte-order mark. `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let input: Bytes = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let (text, mut bytes) = (unpack(input, Charset::default(), false)?.text, Vec::new());
        if text.take(MAX_SMALL_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_SMALL_FILE_BYTES {
            return Err(io::Error::other(format!("it is longer than {} MB", MAX_SMALL_FILE_BYTES >> 20)));
        }
        String::from_utf8(bytes).map_err(|error| {
            let line =
                1 + memchr::memchr_iter(b'\n', &error.as_bytes()[..error.utf8_error().valid_up_to()]).count();
            io::Error::other(format!("line {line} is not valid UTF-8; save the file in that encoding"))
        })
    };
    Ok(read().doing("read", path)?.trim_start_matches('\u{feff}').into())
}
