//! Maps, multisets, bytes and rows in each format.

use crate::harness::Sandbox;

const COLUMNS: &str = "(m MAP<STRING, ARRAY<INT>>, by_number MAP<INT, BYTES>, counts MULTISET<STRING>, b BYTES, r ROW<a INT, s STRING>)";
const ROWS: &str = r#"{"m":{"a,\"":[1,null],"b":null},"by_number":{"-1":"AP8=","2":""},"counts":{"x":2},"b":"gA==","r":{"a":1,"s":"=é"}}
{"m":{},"by_number":null,"counts":{},"b":"","r":null}
"#;

fn table(name: &str, format: &str) -> String {
    format!(
        "CREATE TABLE {name} {COLUMNS} WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = '{format}');"
    )
}

#[test]
fn they_come_back_as_they_were_written() {
    for format in ["csv", "json", "parquet"] {
        let (sandbox, tables) =
            (Sandbox::new(), table("a", "json") + &table("b", format) + &table("c", "json"));
        sandbox.write("a/rows", ROWS).job(&format!("{tables} INSERT INTO b SELECT * FROM a")).ok();
        sandbox.job(&format!("{tables} INSERT INTO c SELECT * FROM b")).ok();
        assert_eq!(sandbox.published("c"), ROWS, "{format}");
    }
}

#[test]
fn a_bad_part_rejects_its_row_alone() {
    let sandbox = Sandbox::new();
    let bad = [
        r#"{"m":[1]}"#,
        r#"{"by_number":{"x":""}}"#,
        r#"{"by_number":{"":""}}"#,
        r#"{"b":"a b"}"#,
        r#"{"counts":{"x":"y"}}"#,
    ];
    let run = sandbox
        .write("a/rows", format!("{ROWS}{}\n", bad.join("\n")))
        .job(&(table("a", "json") + "SELECT * FROM a"))
        .ok();
    assert_eq!(run.counts(), [7, 2, 0, 5]);
}

#[test]
fn elements_that_leave_in_parts_keep_their_order_among_replicas() {
    let (sandbox, row) = (Sandbox::new(), |n: usize| format!("{n},{}\n", "a".repeat(n % 60)));
    let table = "CREATE TABLE t (n INT, s STRING) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');";
    sandbox.write("in", (0..20_000).map(row).collect::<String>());
    sandbox.write(
        "job.sql",
        format!("{table} SELECT n, i FROM t, UNNEST(SPLIT(s, '')) WITH ORDINALITY AS u (c, i)"),
    );
    let expected = (0..20_000).flat_map(|n| (1..=n % 60).map(move |place| format!("{n},{place}")));
    assert!(sandbox.run("run job.sql --threads 4 --layout random").ok().rows().into_iter().eq(expected));
}
