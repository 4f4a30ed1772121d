//! A file gives the same records however it is cut into chunks, and from whichever record it is resumed.
//!
//! An input is a byte that chooses how to read, and then the file.

use std::fs;
use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use plimsoll_connectors::files::{Charset, FileSource, Location};
use plimsoll_connectors::format::{Clues, Reader, Rest, infer, sniff};
use plimsoll_connectors::text::Spelling;
use plimsoll_connectors::{Options, TableSpec};
use plimsoll_engine::Control;
use plimsoll_engine::source::{Bookmarks, Decoded, Reading, Source, SourceContext};
use tempfile::TempDir;

use crate::Target;

const WAYS: u8 = 4;
const DECLARED_CSV: u8 = 0;
const DECLARED_JSON: u8 = 1;
const BY_NAMED_TIME: u8 = 2;
const BY_FOUND_TIME: u8 = 3;

const CSV: [&[u8]; 6] = [
    b"ts,name,n,x\n2024-05-01 08:00:01.250,\"a,\"\"b\"\"\nc\",1,0.5\n2024-05-01 08:00:02.500,\"open,2,\n1714550403,c,3,1e3",
    b"\xef\xbb\xbfReport\r\n\r\nName;TS;X;N\r\nb;31.05.2024 08:00;1.234,5;7\r\n;;;\r\nc;01.06.2024 09:30;0,25;8\r\n",
    b"1714550400000,a,1,2.5\n1714550401000,b,,\n\n1714550402000,c,3\n",
    b"ts\tname\tn\tx\r5/13/2024 8:00 PM\tcaf\xe9\t1\t2\r5/14/2024 9:00 AM\tb\t1\t2\r",
    b"\xff\xfet\0s\0,\0n\0a\0m\0e\0,\0n\0,\0x\0\n\x001\0,\0a\0,\x002\0,\x003\0\n\0",
    b"sep=|\nts | name | n | x\n2024-05-01T08:00:00Z | \"a\" | 1 | 2\n",
];
const JSON: &[u8] =
    br#"{"ts":"2024-05-01T08:00:00Z","name":"a\n\u00e9","n":1,"x":0.5,"more":{"list":[1,null,3]}}
{"ts":1714550401.5,"name":{"deep":[[]]},"n":"2","more":null}

{"ts":"2024-05-01T08:00:02Z","name":"cut
"#;
const LOGS: [&[u8]; 3] = [
    b"starting\n2024-05-01 08:00:02,100 ERROR boom\n\tat Main.run\n\n2024-05-01 08:00:01,900 INFO fine\n",
    b"::1 - - [01/May/2024:08:00:02 +0200] \"GET / HTTP/1.1\" 200 5\n::1 - - [01/May/2024:08:00:01 +0200] \"-\" 400 0\n",
    b"May  1 08:00:02 host app[7]: one\r\nMay  1 08:00:01 host app[7]: two",
];

pub struct Framing(TempDir);

#[derive(Debug, PartialEq)]
struct Record {
    line: u64,
    text: String,
    rejected_for: Option<String>,
}

fn declared(format: &str) -> Option<Reader> {
    let list = DataType::new_list(DataType::Int64, true);
    let columns = [
        ("ts", DataType::Timestamp(TimeUnit::Millisecond, None)),
        ("name", DataType::Utf8),
        ("n", DataType::Int32),
        ("x", DataType::Decimal128(12, 2)),
        ("more", DataType::Struct(Fields::from(vec![Field::new("list", list, true)]))),
    ];
    let wanted: Vec<_> = (0..columns.len() - usize::from(format == "csv")).collect();
    let table = TableSpec {
        name: "t".into(),
        columns: columns
            .into_iter()
            .take(wanted.len())
            .map(|(name, kind)| Field::new(name, kind, true))
            .collect(),
        partitioned_by: Vec::new(),
        primary_key: Vec::new(),
        options: Options([("format".into(), format.into())].into()),
        folder: PathBuf::new(),
        zone: Default::default(),
    };
    Reader::for_table(&table, &wanted).ok()
}

/// As `sort` and `infer` take a file that comes with no declaration.
fn undeclared(file: &[u8], time: Option<&str>) -> Option<Reader> {
    let clues = Clues { time, others: Vec::new(), spelling: Spelling::default() };
    _ = (infer(file, time.is_some(), &clues.spelling), sniff(file, Rest::Awaited, &clues));
    Some(sniff(file, Rest::Nothing, &clues).ok()??.reader)
}

/// Each record, and the bookmarks from which it would be read next. There are none if the file is refused.
fn read(
    source: &FileSource,
    bookmarks: Bookmarks,
    chunk_bytes: usize,
) -> Option<(Vec<Record>, Vec<Bookmarks>)> {
    let context = SourceContext { control: Control::default(), bookmarks, state_folder: None, run_id: 0 };
    let mut partition = source.open(context).ok()?.discover().ok()?.pop()?;
    let (mut found, mut bookmarks) = (Vec::new(), Vec::new());
    while let Reading::Chunk(chunk) = partition.read(chunk_bytes).ok()? {
        let Decoded { batch, rejects, records } =
            chunk.decode().expect("a bad record is rejected, and fails nothing");
        for index in 0..batch.num_rows() + rejects.len() {
            found.push(Record {
                line: records.place(index).number,
                text: records.text(index).escape_ascii().to_string(),
                rejected_for: rejects.iter().find(|reject| reject.0 == index).map(|reject| reject.1.clone()),
            });
            bookmarks.push([(partition.name(), records.bookmark(index))].into());
        }
    }
    Some((found, bookmarks))
}

fn records_of(path: &Path, file: &[u8], way: u8) -> Option<Vec<Record>> {
    let reader = match way % WAYS {
        DECLARED_CSV => declared("csv"),
        DECLARED_JSON => declared("json"),
        other => undeclared(file, (other == BY_NAMED_TIME).then_some("ts")),
    };
    let location = Location::new(path.into(), Path::new(""));
    let source = FileSource::new("file", vec![location], reader?, Charset::default()).ok()?;
    let (whole, bookmarks) = read(&source, Bookmarks::new(), 1 << 20)?;
    assert!(whole.is_sorted_by(|one, next| one.line < next.line), "{whole:#?}");

    let choice = usize::from(way / WAYS) + file.len();
    let records_from =
        |bookmarks, chunk_bytes| read(&source, bookmarks, chunk_bytes).map(|(records, _)| records);
    assert_eq!(records_from(Bookmarks::new(), 1 + choice % 64).as_ref(), Some(&whole), "in small chunks");
    let first = choice.checked_rem(whole.len())?;
    assert_eq!(records_from(bookmarks[first].clone(), 1 << 20).as_deref(), Some(&whole[first..]), "resumed");
    Some(whole)
}

impl Framing {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Target for Framing {
    fn samples(&self) -> Vec<Vec<u8>> {
        let csv =
            CSV.iter().flat_map(|&file| [DECLARED_CSV, BY_NAMED_TIME, BY_FOUND_TIME].map(|way| (way, file)));
        let json = [DECLARED_JSON, BY_NAMED_TIME, BY_FOUND_TIME].map(|way| (way, JSON));
        let logs = LOGS.map(|file| (BY_FOUND_TIME, file));
        csv.chain(json).chain(logs).map(|(way, file)| [&[way], file].concat()).collect()
    }

    fn accepts(&self, input: &[u8]) -> bool {
        let Some((&way, file)) = input.split_first() else { return false };
        let path = self.0.path().join("file");
        fs::write(&path, file).unwrap();
        records_of(&path, file, way).is_some_and(|records| records.iter().any(|it| it.rejected_for.is_none()))
    }
}
