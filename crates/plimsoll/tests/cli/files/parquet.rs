//! Parquet in and out. DuckDB wrote `duckdb.parquet` with `duckdb.sql`, and `parquet/generate.py` the rest.

use rustix::process::Signal;

use super::*;
use crate::harness::wait_until;

const WRITTEN_BY_DUCKDB: &[u8] = include_bytes!("duckdb.parquet");
const DUCKDB_TYPES: &[u8] = include_bytes!("parquet/duckdb_types.parquet");
const INT96: &[u8] = include_bytes!("parquet/int96.parquet");
const VALUES: &[u8] = include_bytes!("parquet/values.parquet");

fn parquet(name: &str, columns: &str, path: &str) -> String {
    format!(
        "CREATE TABLE {name} {columns} WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'parquet');"
    )
}

fn in_zone(table: String, zone: &str) -> String {
    table.replace("'connector'", &format!("'time-zone' = '{zone}', 'connector'"))
}

fn select_in_zone(file: &[u8], columns: &str, zone: &str) -> Finished {
    let table = in_zone(parquet("t", columns, "in.parquet"), zone);
    Sandbox::new().write("in.parquet", file).job(&(table + "SELECT * FROM t"))
}

fn select_from(file: &[u8], columns: &str) -> Finished {
    select_in_zone(file, columns, "UTC")
}

fn select_from_duckdb(columns: &str) -> Finished {
    select_from(WRITTEN_BY_DUCKDB, columns)
}

fn first_reason(finished: &Finished) -> String {
    finished.logged("reject_files")[0]["reason"].as_str().unwrap().into()
}

#[test]
fn an_int96_keeps_its_range_and_its_nanoseconds() {
    assert_eq!(
        select_from(INT96, "(far TIMESTAMP(6), fine TIMESTAMP(9), nested ARRAY<ROW<ts TIMESTAMP(3)>>)")
            .ok()
            .rows(),
        [
            r#"9999-12-31T23:59:59.999999,2023-11-14T22:13:20.123456789,"[{""ts"":""9999-12-31T23:59:59.999""}]""#,
            "0001-01-01T00:00:00,1969-12-31T23:59:59.999999999,[null]",
            ",,"
        ]
    );
    let too_far = select_from(INT96, "(far TIMESTAMP(9))").ok();
    assert_eq!(too_far.counts()[3], 2);
    assert!(first_reason(&too_far).contains("'9999-12-31T23:59:59.999999' is not a time in the years 1678"));

    let sandbox = Sandbox::new();
    let declaration = sandbox.write("in.parquet", INT96).run("infer in.parquet").ok().stdout;
    assert!(declaration.contains("`fine` TIMESTAMP(6)") && declaration.contains("`zoned` TIMESTAMP_LTZ(6)"));
    assert!(sandbox.run("sort in.parquet --time zoned").ok().stdout.starts_with(r#"{"far":"9999-12-31T"#));
}

#[test]
fn a_time_zone_is_that_of_the_times_that_are_stored_without_one() {
    let in_tokyo = |file, columns| select_in_zone(file, columns, "Asia/Tokyo").ok().rows()[0].to_owned();
    assert_eq!(
        in_tokyo(WRITTEN_BY_DUCKDB, "(ts TIMESTAMP_LTZ(6), zoned TIMESTAMP_LTZ(3))"),
        "2024-03-13T01:00:02.123456Z,2024-03-13T10:00:00Z"
    );
    assert_eq!(
        in_tokyo(INT96, "(fine TIMESTAMP(3), zoned TIMESTAMP(3))"),
        "2023-11-14T13:13:20.123,2024-06-01T12:00:00"
    );
    assert_eq!(
        in_tokyo(include_bytes!("parquet/spark.parquet"), "(ts TIMESTAMP_LTZ(3))"),
        "2024-06-01T12:00:00Z"
    );
}

#[test]
fn values_under_brotli_are_those_that_their_text_gives() {
    const CSV: &str = "double,float,wide,whole,early,bytes,fixed
1.005,0.1,0.12345678901234567890123,12.000,1969-12-31 23:59:59.9995,12,ab
-2.675,1.005,9007199254740993.00000000000000000000001,-3.000,2024-10-27 02:30:00,-7,cd
";
    let declarations = [
        "(`double` DECIMAL(38, 18), `float` DECIMAL(20, 10), wide DOUBLE, whole INT, early TIMESTAMP(3), `bytes` INT)",
        "(`double` DECIMAL(5, 2), `float` DOUBLE, wide FLOAT, early TIMESTAMP_LTZ(6), fixed STRING)",
    ];
    for (columns, zone) in
        declarations.iter().flat_map(|columns| [(columns, "UTC"), (columns, "Europe/Paris")])
    {
        let text = in_zone(parquet("t", columns, "in.csv"), zone)
            .replace("'parquet'", "'csv', 'csv.decimal-mark' = '.'");
        let from_text = Sandbox::new().write("in.csv", CSV).job(&(text + "SELECT * FROM t")).ok();
        assert_eq!(from_text.counts(), [2, 2, 0, 0]);
        assert_eq!(select_in_zone(VALUES, columns, zone).ok().stdout, from_text.stdout);
    }
    assert_eq!(select_from(VALUES, "(`double` DECIMAL(38, 18))").ok().rows()[0], "1.005000000000000000");
}

#[test]
fn bytes_that_are_no_text_reject_their_row() {
    let finished = select_from(VALUES, "(packed STRING)").ok();
    assert_eq!(finished.rows(), ["ok"]);
    assert!(first_reason(&finished).contains("'BQA=' is the base64 of bytes"));
}

#[test]
fn a_page_that_fails_its_checksum_stops_the_job() {
    let mut file = include_bytes!("parquet/checksum.parquet").to_vec();
    assert_eq!(select_from(&file, "(n BIGINT)").ok().rows(), [i64::from_le_bytes(*b"MARKMARK").to_string()]);
    let value = file.windows(8).position(|bytes| bytes == b"MARKMARK").unwrap();
    file[value] ^= 1;
    select_from(&file, "(n BIGINT)").fails_saying(&["in.parquet", "damaged", "checksum"]);
    Sandbox::new().write("in.parquet", file).run("sort in.parquet --time n").fails_saying(&["checksum"]);
}

#[test]
fn uuids_intervals_and_maps_are_read_as_text() {
    assert_eq!(
        select_from(DUCKDB_TYPES, "(id STRING, span STRING, counts STRING, ids ARRAY<ROW<id STRING>>)")
            .ok()
            .rows(),
        [
            r#"00112233-4455-6677-8899-aabbccddeeff,1 year 2 months 1 day 04:05:06.75,"{""k\"""":1,""x"":null}","[{""id"":""ffffffff-0000-0000-0000-000000000001""}]""#,
            r#",00:00:00,"{""x"":5}",[]"#
        ]
    );
    assert_eq!(select_from(DUCKDB_TYPES, "(counts ROW<x INT>)").ok().rows()[1], r#""{""x"":5}""#);
}

#[test]
fn an_infinite_time_rejects_its_row_by_name() {
    for column in
        ["ts TIMESTAMP(3)", "ts TIMESTAMP(6)", "fine TIMESTAMP(9)", "`day` DATE", "`day` TIMESTAMP(3)"]
    {
        let finished = select_from(DUCKDB_TYPES, &format!("(n INT, {column})")).ok();
        assert!(matches!(finished.rows()[..], [row] if row.starts_with("2,2024-06-01")), "{column}");
        assert!(first_reason(&finished).contains("infinity'"), "{column}");
    }
    assert_eq!(select_from(DUCKDB_TYPES, "(ts STRING, `day` STRING)").ok().rows()[0], "infinity,-infinity");
}

#[test]
fn what_the_sink_wrote_is_read_back_unchanged() {
    let columns =
        "(b BOOLEAN, i TINYINT, f FLOAT, x DOUBLE, d DECIMAL(38, 9), s STRING, dt DATE, clock TIME(3),
        ms TIMESTAMP_LTZ(3), ns TIMESTAMP_LTZ(9), r ROW<a ARRAY<TIMESTAMP_LTZ(6)>>, wall TIMESTAMP(6))";
    let rows = r#"{"b":true,"i":-128,"f":0.1,"x":"NaN","d":-1.000000001,"s":"","dt":"0001-01-01","clock":"23:59:59.999","ms":"9999-12-31T23:59:59.999Z","ns":"1969-12-31T23:59:59.999999999Z","r":{"a":[null,"2024-10-27T00:30:00Z"]},"wall":"2024-03-31 02:30:00.000001"}
{"r":{}}
"#;
    let (sandbox, stored) = (Sandbox::new(), parquet("o", columns, "out"));
    let text = parquet("t", columns, "in.jsonl").replace("'parquet'", "'json'");
    sandbox.write("in.jsonl", rows).job(&format!("{text} {stored} INSERT INTO o SELECT * FROM t")).ok();
    let zoned = "b, i, f, x, d, s, dt, clock, ms, ns, r";
    for (table, list) in [(stored.clone(), "*"), (in_zone(stored, "Asia/Tokyo"), zoned)] {
        let written = sandbox.job(&format!("{text} SELECT {list} FROM t")).ok();
        assert_eq!(written.counts(), [2, 2, 0, 0]);
        assert_eq!(sandbox.job(&format!("{table} SELECT {list} FROM o")).ok().stdout, written.stdout);
    }
}

#[test]
fn columns_are_found_by_name_and_given_their_declared_types() {
    let columns = "(ts TIMESTAMP(3), `CITY` STRING, n BIGINT, price DOUBLE, epoch_ms TIMESTAMP(3), tags ARRAY<STRING>, pos ROW<y DOUBLE>)";
    let rows = [
        r#"2024-03-13T10:00:02.123,Zürich,300,1.25,2024-03-13T10:00:00,"[""a"",null]","{""y"":2.0}""#,
        "2024-03-12T10:00:00,,-1,,2024-03-12T10:00:00,,",
    ];
    assert_eq!(select_from_duckdb(columns).ok().rows(), rows);
}

#[test]
fn a_value_that_does_not_fit_is_set_aside_and_a_column_that_cannot_is_named() {
    let finished = select_from_duckdb("(n TINYINT)").ok();
    assert_eq!(finished.rows(), ["-1"]);
    let reject = &finished.logged("reject_files")[0];
    assert_eq!((&reject["row"], &reject["text"]), (&1.into(), &r#"{"n":300}"#.into()));
    assert_eq!(select_from_duckdb("(price INT, n INT)").ok().rows(), [",-1"]);
    select_from_duckdb("(cty STRING)").fails_saying(&[
        "in.parquet",
        "no column `cty`",
        "did you mean `city`",
    ]);
    select_from_duckdb("(tags INT)").fails_saying(&["in.parquet", "`tags`"]);
    let cut = &WRITTEN_BY_DUCKDB[..WRITTEN_BY_DUCKDB.len() / 2];
    let sql = parquet("t", "(n INT)", "in.parquet") + "SELECT * FROM t";
    Sandbox::new()
        .write("in.parquet", cut)
        .job(&sql)
        .fails_saying(&["in.parquet", "not a whole Parquet file"]);
    select(WRITTEN_BY_DUCKDB, "").fails_saying(&["'format' = 'parquet'"]);
}

#[test]
fn infer_declares_it_and_sort_prints_it_as_json_lines() {
    let sandbox = Sandbox::new();
    let declaration = sandbox.write("in.parquet", WRITTEN_BY_DUCKDB).run("infer in.parquet").ok().stdout;
    assert_eq!(sandbox.job(&format!("{declaration} SELECT * FROM `in`")).ok().counts(), [2, 2, 0, 0]);
    assert_eq!(sandbox.job(&format!("{declaration} SELECT COUNT(*) FROM `in`")).ok().rows(), ["2"]);
    let sorted = sandbox.run("sort in.parquet --time ts").ok().stdout;
    let numbers =
        sorted.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["n"].clone());
    assert_eq!(numbers.collect::<Vec<_>>(), [-1, 300]);
}

#[test]
fn rows_go_from_parquet_to_parquet_exactly_once_under_kills() {
    const COUNT: usize = 300_000;
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.csv",
        (0..COUNT).map(|row| format!("c{},{row}.5,{}\n", row % 3, 1_700_000_000 + row)).collect::<String>(),
    );
    let columns = "(city STRING, `load` DOUBLE, ts TIMESTAMP(3))";
    let [first, second] = ["first", "second"].map(|name| parquet(&format!("`{name}`"), columns, name));
    sandbox.job(&format!("{} {first} INSERT INTO `first` SELECT * FROM t", table("in.csv", ""))).ok();

    let copy = format!(
        "SET 'execution.checkpointing.interval' = '5ms'; {first} {second} INSERT INTO `second` SELECT * FROM `first`"
    );
    let published = || {
        let entries = std::fs::read_dir(sandbox.path("second")).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("part-")).count()
    };
    for _ in 0..3 {
        let (before, mut running) =
            (published(), sandbox.write("copy.sql", &copy).start("run copy.sql --state state"));
        wait_until("another file is out", || {
            published() > before || running.child.try_wait().unwrap().is_some()
        });
        _ = running.child.try_wait().unwrap().ok_or_else(|| running.signal(Signal::KILL));
        running.wait();
    }
    sandbox.run("run copy.sql --state state").ok();
    let rows_of = |table: String, name: &str| {
        let mut rows: Vec<String> = sandbox
            .job(&format!("{table} SELECT * FROM {name}"))
            .ok()
            .stdout
            .lines()
            .map(Into::into)
            .collect();
        rows.sort();
        rows
    };
    assert!(rows_of(second.clone(), "`second`") == rows_of(table("in.csv", ""), "t"));
}

#[test]
fn a_partitioned_table_leaves_its_folders_column_out_of_the_files() {
    let sandbox = Sandbox::new();
    let sink = parquet("o", "(city STRING, `load` DOUBLE) PARTITIONED BY (city)", "out");
    sandbox
        .write("in.csv", CLEAN)
        .job(&format!("{} {sink} INSERT INTO o SELECT city, `load` FROM t", table("in.csv", "")))
        .ok();
    let declaration = sandbox.run("infer out/city=Málaga").ok().stdout;
    assert_eq!(sandbox.job(&format!("{declaration} SELECT * FROM city_Málaga")).ok().stdout, "load\n0.25\n");
}
