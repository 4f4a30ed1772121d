//! What the sink writes.

use super::{Schema, piped, run};
use crate::harness::{Sandbox, wait_until};
use crate::services::{POSTGRESQL, setting};

#[test]
fn every_type_arrives_as_it_was() {
    let _server = POSTGRESQL.share();
    // Our type, the server's, a value in JSON, and how the server shows it.
    let types = [
        ("BOOLEAN", "boolean", "true", "t"),
        ("TINYINT", "smallint", "-128", "-128"),
        ("SMALLINT", "smallint", "32767", "32767"),
        ("INT", "integer", "-2147483648", "-2147483648"),
        ("BIGINT", "bigint", "9223372036854775807", "9223372036854775807"),
        ("FLOAT", "real", "0.1", "0.1"),
        ("DOUBLE", "double precision", "1.7976931348623157e308", "1.7976931348623157e+308"),
        ("DOUBLE", "double precision", r#""NaN""#, "NaN"),
        ("DOUBLE", "double precision", r#""-Infinity""#, "-Infinity"),
        (
            "DECIMAL(38, 9)",
            "numeric",
            "12345678901234567890123456789.123456789",
            "12345678901234567890123456789.123456789",
        ),
        ("STRING", "text", r#""'); \\N \"é🚗\" $1""#, r#"'); \N "é🚗" $1"#),
        ("STRING", "varchar(3)", r#""""#, ""),
        ("STRING", "char(3)", r#""abc""#, "abc"),
        ("STRING", "jsonb", r#""{\"a\":1}""#, r#"{"a": 1}"#),
        ("STRING", "colour", r#""red""#, "red"),
        ("DATE", "date", r#""1969-12-31""#, "1969-12-31"),
        ("TIME(3)", "time", r#""23:59:59.125""#, "23:59:59.125"),
        ("TIMESTAMP(3)", "timestamp", r#""2024-02-29 01:02:03.004""#, "2024-02-29 01:02:03.004"),
        ("TIMESTAMP(6)", "timestamptz", r#""2024-02-29 01:02:03.000004""#, "2024-02-29 01:02:03.000004+00"),
        ("TIMESTAMP(9)", "timestamp", r#""2024-02-29 01:02:03.123456789""#, "2024-02-29 01:02:03.123457"),
        ("TIMESTAMP_LTZ(3)", "timestamptz", r#""2024-02-29 01:02:03Z""#, "2024-02-29 01:02:03+00"),
        ("BYTES", "bytea", r#""AP8=""#, r"\x00ff"),
        ("MAP<STRING, INT>", "jsonb", r#"{"b":1,"a":null}"#, r#"{"a": null, "b": 1}"#),
        ("ARRAY<STRING>", "text[]", r#"["a,b",null,"NULL"]"#, r#"{"a,b",NULL,"NULL"}"#),
        ("ARRAY<ARRAY<INT>>", "integer[]", "[[1,2],[3,4]]", "{{1,2},{3,4}}"),
        ("ROW<x INT, y STRING>", "jsonb", r#"{"x":1,"y":"z"}"#, r#"{"x": 1, "y": "z"}"#),
        ("ROW<x INT, y STRING>", "pair", r#"{"x":1,"y":"z"}"#, "(1,z)"),
        ("ROW<Y STRING, X INT>", "pair", r#"{"X":1,"Y":"a\",\\"}"#, r#"(1,"a"",\\")"#),
        ("ROW<Y STRING>", "some_pair", r#"{"Y":""}"#, r#"(,"")"#),
        ("ARRAY<ARRAY<ROW<X INT>>>", "pair[]", r#"[[{"X":1},null]]"#, r#"{{"(1,)",NULL}}"#),
        ("STRING", "document", r#""{\"a\":1}""#, r#"{"a": 1}"#),
        ("ARRAY<STRING>", "jsonb[]", r#"["[1]","null",null]"#, r#"{[1],"null",NULL}"#),
        ("ARRAY<STRING>", "document[]", r#"["[1]"]"#, "{[1]}"),
        ("ARRAY<STRING>", "jsonb", r#"["[1]"]"#, r#"["[1]"]"#),
        (
            "ROW<Part ROW<X INT>, body STRING, tags ARRAY<INT>>",
            "nest",
            r#"{"Part":{"X":1},"body":"[2]","tags":[3]}"#,
            r#"("(1,)",[2],{3})"#,
        ),
    ];
    let list = |word: &dyn Fn(usize) -> String| (0..types.len()).map(word).collect::<Vec<_>>().join(",");
    let schema = Schema::with(&format!(
        "CREATE TYPE colour AS ENUM ('red'); CREATE TYPE pair AS (x int, y text);
         CREATE DOMAIN some_pair AS pair; CREATE DOMAIN document AS jsonb;
         CREATE TYPE nest AS (part pair, body document, tags int[]);
         CREATE TABLE t (id int PRIMARY KEY, {})",
        list(&|n| format!("c{n} {}", types[n].1))
    ));
    let columns = format!("id INT, {}", list(&|n| format!("c{n} {}", types[n].0)));
    let input = format!("{{\"id\":1,{}}}\n{{\"id\":2}}\n", list(&|n| format!("\"c{n}\":{}", types[n].2)));
    let expected = [format!("1,{}", list(&|n| types[n].3.into())), format!("2,{}", list(&|_| "?".into()))];
    for (key, flags) in [("", ""), (", PRIMARY KEY (id) NOT ENFORCED", "--state state")] {
        run(&schema.copy(&columns, key, "").replace("'csv'", "'json'"), &input, flags).ok();
        let shown =
            schema.psql().args(["-P", "null=?", "-c", "SELECT * FROM t ORDER BY id; TRUNCATE t"]).output();
        assert_eq!(String::from_utf8(shown.unwrap().stdout).unwrap().lines().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_field_that_a_composite_type_lacks_is_named() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with("CREATE TYPE place AS (latitude int); CREATE TABLE t (p place[])");
    let job = schema.copy("p ARRAY<ROW<latitud INT>>", "", "").replace("'csv'", "'json'");
    run(&job, "", "").fails_saying(&["`p` has no field `latitud`; did you mean `latitude`?"]);
}

#[test]
fn a_time_without_a_zone_is_on_the_clocks_of_the_job() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with("CREATE TABLE t (a timestamptz, b timestamptz[], c timestamptz, d timestamp)");
    let columns = "a TIMESTAMP(3), b ARRAY<TIMESTAMP(3)>, c DATE, d TIMESTAMP(3)";
    let job = schema.copy(columns, "", "").replace("'csv'", "'json'");
    // Berlin's clocks show this time twice.
    let time = "2023-10-29 02:30:00.25";
    let input = format!(r#"{{"a":"{time}","b":["{time}"],"c":"2023-10-29","d":"{time}"}}"#);
    for (zone, instant, midnight) in [
        ("Europe/Berlin", "2023-10-29 00:30:00.25+00", "2023-10-28 22:00:00+00"),
        ("GMT-03:30", "2023-10-29 06:00:00.25+00", "2023-10-29 03:30:00+00"),
    ] {
        run(&format!("SET 'table.local-time-zone' = '{zone}'; {job}"), &input, "").ok();
        let stored = schema.query("DELETE FROM t RETURNING a, b[1], c, d");
        assert_eq!(stored, [format!("{instant},{instant},{midnight},{time}")]);
    }
}

#[test]
fn odd_names_are_quoted_and_plain_ones_are_folded() {
    let _server = POSTGRESQL.share();
    let columns =
        r#"("select" text PRIMARY KEY, "a""b; --" int, "Place" int, carid int, c0 int, kept int DEFAULT 7)"#;
    let schema =
        Schema::with(&format!(r#"CREATE TABLE "My ""odd"" table" {columns}; CREATE TABLE given {columns}"#));
    let ours = "`select` STRING, `a\"b; --` INT, Place INT, carId INT, c0 INT";
    let job = schema.copy(ours, ", PRIMARY KEY (`select`) NOT ENFORCED", "");
    let (odd, qualified) = (r#""My ""odd"" table""#, format!("{}.Given", schema.name));
    for (name, table) in [(odd, odd), (r#"My "odd" table"#, odd), (&qualified, "given")] {
        run(&job.replace("'t'", &format!("'{name}'")), "x,0,0,0,0\nx,1,2,3,4\n", "--state state").ok();
        assert_eq!(schema.query(&format!("DELETE FROM {table} RETURNING *")), ["x,1,2,3,4,7"]);
    }
}

#[test]
fn keys_that_are_one_on_the_server_are_written_once() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with("CREATE TABLE t (k int PRIMARY KEY, n int)");
    let key = ", PRIMARY KEY (k) NOT ENFORCED";
    run(&schema.copy("k STRING, n INT", key, ""), "1,1\n01,2\n", "").ok();
    run(&schema.copy("k INT", key, ""), "1\n5\n5\n", "").ok();
    assert_eq!(schema.query("SELECT * FROM t ORDER BY k"), ["1,2", "5,"]);
}

#[test]
fn an_update_that_is_rejected_leaves_no_stale_row() {
    let _server = POSTGRESQL.share();
    for (value, expected) in [("SUM(n)", &["1,0", "2,4"][..]), ("100 / SUM(n)", &["2,25"])] {
        let schema = Schema::with("CREATE TABLE t (k int PRIMARY KEY, n int)");
        let tables = piped("k INT, n INT") + &schema.table("k INT, n INT, PRIMARY KEY (k) NOT ENFORCED", "");
        run(
            &format!("{tables} INSERT INTO b SELECT k, {value} FROM a GROUP BY k"),
            "1,5\n2,1\n1,-5\n2,3\n",
            "",
        )
        .ok();
        assert_eq!(schema.query("SELECT * FROM t ORDER BY k"), expected);
    }
}

#[test]
fn corrections_replace_and_delete_the_rows_of_their_windows() {
    let (_server, schema) =
        (POSTGRESQL.share(), Schema::with("CREATE TABLE t (k int, s int, n int, PRIMARY KEY (k, s))"));
    let job = format!(
        "SET 'table.exec.emit.late-fire.enabled' = 'true'; SET 'table.exec.emit.allow-lateness' = '30 s'; {} {}
         INSERT INTO b SELECT k, MIN(s), SUM(n) FROM a GROUP BY k, SESSION(ts, INTERVAL '3' SECOND) HAVING SUM(n) > 0",
        piped("k INT, s INT, n INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts"),
        schema.table("k INT, s INT, n INT, PRIMARY KEY (k, s) NOT ENFORCED", "")
    );
    // Two sessions merge, one is added to and one drops out, all just before they are final.
    run(&job, "1,1,1\n1,7,2\n2,1,5\n3,1,7\n4,11,1\n4,34,1\n1,4,4\n2,1,1\n3,1,-7\n4,99,1\n2,1,100\n", "").ok();
    assert_eq!(
        schema.query("SELECT * FROM t ORDER BY k, s"),
        ["1,1,7", "2,1,6", "4,11,1", "4,34,1", "4,99,1"]
    );
}

#[test]
fn the_latest_state_can_be_queried_while_the_job_runs() {
    let _server = POSTGRESQL.share();
    let at_once = ", 'sink.delivery-guarantee' = 'at-least-once', 'sink.buffer-flush.max-rows' = '1', \
                   'sink.buffer-flush.interval' = '0'";
    for (flags, interval, options) in [
        ("", "1h", ", 'sink.buffer-flush.interval' = '20ms'"),
        ("--state state", "20ms", ""),
        ("--state state", "1h", at_once),
    ] {
        let (sandbox, schema) =
            (Sandbox::new(), Schema::with("CREATE TABLE t (car text PRIMARY KEY, speed int)"));
        let job = format!(
            "SET 'execution.checkpointing.interval' = '{interval}'; {} {}
             INSERT INTO b SELECT car, LAST_VALUE(speed) FROM a GROUP BY car HAVING LAST_VALUE(speed) > 0;",
            piped("car STRING, speed INT"),
            schema.table("car STRING, speed INT, PRIMARY KEY (car) NOT ENFORCED", options),
        );
        let mut running = sandbox.write("job.sql", job).start(&format!("run job.sql {flags}"));
        for (input, expected) in [
            ("a,1\nb,2\n", &["a,1", "b,2"][..]),
            ("a,3\nb,0\n", &["a,3"]),
            ("a,0\nb,4\na,5\n", &["a,5", "b,4"]),
        ] {
            running.send(input);
            wait_until("the table shows the input", || {
                schema.query("SELECT * FROM t ORDER BY car") == expected
            });
        }
        running.finish().ok();
    }
}

#[test]
fn sslmode_says_whether_to_encrypt_and_whom_to_trust() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with(
        "CREATE FUNCTION is_encrypted() RETURNS boolean LANGUAGE sql
         AS 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
         CREATE TABLE t (n int, encrypted boolean DEFAULT is_encrypted())",
    );
    let job = |parameters: &str| schema.copy("n INT", "", "").replace('?', &format!("?{parameters}&"));
    let trusting = |mode: &str| format!("sslmode={mode}&sslrootcert={}", setting("ca_certificate"));
    for (parameters, encrypted) in [
        ("", "t"),
        ("sslmode=disable", "f"),
        ("sslmode=require", "t"),
        (&trusting("verify-ca"), "t"),
        (&trusting("verify-full"), "t"),
    ] {
        run(&job(parameters), "1\n", "").ok();
        assert_eq!(schema.query("DELETE FROM t RETURNING encrypted"), [encrypted], "{parameters}");
    }
    run(&job("sslmode=verify-ca"), "1\n", "").fails_saying(&["verify-ca needs sslrootcert"]);
    for parameters in ["sslmode=verify-full", "ssl=true"] {
        run(&job(parameters), "1\n", "").fails_saying(&["certificate verify failed"]);
    }
}
