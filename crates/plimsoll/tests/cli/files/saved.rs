//! Encodings, delimiters, titles and numbers, as editors and spreadsheets save them.

use super::*;

fn with_decimal_commas(text: &str) -> String {
    text.replace(',', ";").replace('.', ",")
}

fn variants() -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{feff}{CLEAN}");
    let texts = [
        ("a byte-order mark", marked.clone()),
        ("CRLF", CLEAN.replace('\n', "\r\n")),
        ("CR alone", CLEAN.replace('\n', "\r")),
        ("a typographer's minus", CLEAN.replace("-7", "\u{2212}7")),
        ("no final newline", CLEAN.trim_end().into()),
        ("semicolons", CLEAN.replace(',', ";")),
        ("tabs", CLEAN.replace(',', "\t")),
        ("bars", CLEAN.replace(',', "|")),
        ("a space after each comma", CLEAN.replace(',', ", ")),
        ("a comma after each row", CLEAN.replace('\n', ",\n")),
        ("decimal commas", with_decimal_commas(CLEAN)),
        ("points between thousands", with_decimal_commas(CLEAN).replace("1234", "1.234")),
        ("commas between thousands", CLEAN.replace("1234.5", "\"1,234.5\"")),
        ("blank rows", format!("\n{}", CLEAN.replace('\n', "\n\n  \n,,\n"))),
        ("a title", format!("Loads, by city\n\n{CLEAN}")),
        ("a padded title", format!("Loads,,\n,,\n{CLEAN}")),
        ("rows about the export", format!("City,all\nExported,2024-03-14\n{CLEAN}")),
        ("a line that names the delimiter", format!("sep=;\n{}", CLEAN.replace(',', ";"))),
        ("other spellings of the names", CLEAN.replace("city,load,ts", " CITY ,Load,\"T S\"")),
    ];
    let encoded = [
        ("UTF-16", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16, big end first", utf16(&marked, u16::to_be_bytes)),
        ("UTF-16 with CR alone", utf16(&marked.replace('\n', "\r"), u16::to_le_bytes)),
    ];
    texts.into_iter().map(|(name, text)| (name, text.into_bytes())).chain(encoded).collect()
}

#[test]
fn each_form_gives_the_rows_of_the_clean_file() {
    for (name, content) in variants() {
        let finished = select(&content, "").ok();
        assert_eq!((finished.rows(), finished.counts()), (ROWS.to_vec(), [3, 3, 0, 0]), "{name}");
    }
}

#[test]
fn each_form_sorts_as_the_clean_file_does_from_a_file_or_a_pipe() {
    for (name, content) in variants() {
        let sandbox = Sandbox::new();
        let mut piped = sandbox.start("sort --time ts --exact");
        piped.send(&content);
        for finished in [sort(&content, "--time ts"), sort(&content, ""), piped.finish()].map(Finished::ok) {
            assert_eq!(cities(&finished), ["Má", "Or", "Zü"], "{name}");
            assert_eq!(finished.counts(), [3, 3, 0, 0], "{name}");
        }
    }
}

#[test]
fn a_file_with_no_header_may_have_another_delimiter_too() {
    let (_, rows) = CLEAN.split_once('\n').unwrap();
    assert_eq!(select(with_decimal_commas(rows), "").ok().rows(), ROWS);
}

#[test]
fn a_title_is_left_out_with_a_word_and_lines_keep_their_numbers() {
    let finished = select(format!("Loads\n\n{CLEAN}Bern,heavy,2024-03-13\n"), "").ok();
    assert!(finished.stderr.contains("in.csv: left out the line above its header"), "{}", finished.stderr);
    assert_eq!(finished.logged("reject_files")[0]["line"], 7);
}

#[test]
fn a_padded_title_is_no_row_of_a_table_of_strings() {
    let sql = "CREATE TABLE t (a STRING, b STRING) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
               SELECT * FROM t";
    assert_eq!(Sandbox::new().write("in.csv", "Report,\na,b\nx,y\n").job(sql).ok().rows(), ["x,y"]);
    // With no header below them, such lines are rows.
    assert_eq!(Sandbox::new().write("in.csv", "x,\n,\ny,z\n").job(sql).ok().rows(), ["x,", ",", "y,z"]);
}

#[test]
fn an_encoding_that_no_mark_names_is_asked_for() {
    for (content, name) in
        [(windows_1252(CLEAN), "windows-1252"), (utf16(CLEAN, u16::to_le_bytes), "utf-16le")]
    {
        select(&content, "").fails_saying(&["in.csv", "--encoding"]);
        assert_eq!(select(&content, &format!(", 'encoding' = '{name}'")).ok().rows(), ROWS);
        Sandbox::new().write("in.csv", content).run("infer in.csv").fails_saying(&["in.csv", "--encoding"]);
    }

    let moscow = b"city,load,ts\n\xcc\xee\xf1\xea\xe2\xe0 \xf1\xf2\xee\xeb\xe8\xf6\xe0,1,2024-03-13\n";
    select(moscow, "").fails_saying(&["line 2", "not valid UTF-8", "--encoding"]);
    assert_eq!(
        select(moscow, ", 'encoding' = 'windows-1251'").ok().rows(),
        ["Москва столица,1.0,2024-03-13T00:00:00"]
    );
}

#[test]
fn sort_leaves_the_bytes_of_windows_1252_as_they_are() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", windows_1252("ville,arrivée\nÉvry,2\nNîmes,1\n"));
    let output = sandbox.command("sort in.csv --time 2").output().unwrap();
    assert_eq!(output.stdout, windows_1252("ville,arrivée\nNîmes,1\nÉvry,2\n"));
    sandbox.run("sort in.csv --time arrivée").fails_saying(&["not valid UTF-8", "--encoding"]);
}

#[test]
fn a_comma_that_may_mean_two_things_is_not_guessed() {
    let content = "city;load;ts\nBern;1,234;2024-03-13\n";
    select(content, "").fails_saying(&["in.csv", "line 2", "'1,234'", "'csv.decimal-mark'"]);
    assert_eq!(select(content, ", 'csv.decimal-mark' = ','").ok().rows(), ["Bern,1.234,2024-03-13T00:00:00"]);
    assert_eq!(
        select(content, ", 'csv.decimal-mark' = '.'").ok().rows(),
        ["Bern,1234.0,2024-03-13T00:00:00"]
    );
    let shown = select("city;load;ts\nBern;1.234;2024-03-13\nChur;0,5;2024-03-13\n", "").ok();
    assert_eq!(shown.rows()[0], "Bern,1234.0,2024-03-13T00:00:00");
}

#[test]
fn a_sink_refuses_a_form_that_it_would_not_write() {
    let sandbox = Sandbox::new();
    let copy = |options: &str, flags: &str| {
        let sink = table("out", options).replace("TABLE t", "TABLE o");
        sandbox.write("job.sql", format!("{} {sink} INSERT INTO o SELECT * FROM t", table("in.csv", "")));
        sandbox.write("in.csv", windows_1252(CLEAN)).run(&format!("run job.sql {flags}"))
    };
    copy(", 'encoding' = 'windows-1252'", "").fails_saying(&["'encoding' is for reading", "UTF-8"]);
    copy(", 'time-zone' = 'Europe/Paris'", "").fails_saying(&["'time-zone' is for reading"]);
    copy(", 'csv.decimal-mark' = ','", "").fails_saying(&["'csv.decimal-mark' is for reading"]);
    copy("", "--encoding windows-1252").ok();
    assert!(sandbox.published("out").starts_with("Zürich,1234.5,"));
    copy(", 'encoding' = 'UTF-8', 'csv.decimal-mark' = '.'", "--encoding windows-1252").ok();
}

#[test]
fn what_cannot_be_read_is_named() {
    select(CLEAN.replace("load", "Ts"), "").fails_saying(&["no column `load`"]);
    select("city,Load,LOAD,ts\nBern,1,2,2024-03-13\n", "").fails_saying(&["more than one column", "`load`"]);
    select("city,load,ts\nBern,N/A,2024-03-13\n", "").fails_saying(&["'N/A'", "'csv.null-literal'"]);
    select(b"PK\x03\x04rest", "").fails_saying(&["in.csv", "workbook"]);
    sort("[{\"ts\": 1},\n{\"ts\": 2}]", "--time ts").fails_saying(&["one JSON array", "jq"]);
    sort("{\n  \"ts\": 1\n}\n", "--time ts").fails_saying(&["several lines", "jq"]);
}

#[test]
fn runs_and_round_trips_may_have_a_title_and_decimal_commas() {
    let runs = "replicas,delay_ms,seconds\n1,0,8.5\n2,0,4.5\n4,0,2.5\n1,10,9.25\n2,10,5.25\n";
    let matrix = "site,Genève,Köln\nGenève,0,12.5\nKöln,12.5,0\n";
    let problem = "latency = 'ms.csv'
        [[node]]\nname = 'Genève'\n[[node]]\nname = 'Köln'
        [[operator]]\nname = 'a'\npin = 'Genève'\n[[operator]]\nname = 'b'\npin = 'Köln'
        [[stream]]\nfrom = 'a'\nto = 'b'\n";
    let results = |save: &dyn Fn(&str) -> Vec<u8>, encode: &dyn Fn(&str) -> Vec<u8>| {
        let sandbox = Sandbox::new();
        sandbox
            .write("runs.csv", save(runs))
            .write("ms.csv", save(matrix))
            .write("problem.toml", encode(problem));
        let mut placed: serde_json::Value =
            serde_json::from_str(&sandbox.run("place problem.toml --json").ok().stdout).unwrap();
        placed["seconds"].take();
        (sandbox.run("model fit runs.csv").ok().stdout, placed)
    };
    let plain = |text: &str| text.as_bytes().to_vec();
    let wide = |text: &str| utf16(&format!("\u{feff}{text}"), u16::to_le_bytes);
    let clean = results(&plain, &plain);
    assert_eq!(results(&|text| plain(&format!("Mesures;;\n\n{}", with_decimal_commas(text))), &plain), clean);
    assert_eq!(
        results(&|text| wide(&format!("Measured in March\r\n{}", text.replace(',', "\t"))), &wide),
        clean
    );
}

#[test]
fn a_file_that_is_read_twice_draws_its_warning_once() {
    let finished = sort(format!("Loads\n{CLEAN}"), "--time ts").ok();
    assert_eq!(finished.stderr.matches("left out the line").count(), 1, "{}", finished.stderr);
}

#[test]
fn a_columns_accents_may_be_composed_either_way() {
    assert_eq!(sort("arrive\u{301}e\n2\n1\n", "--time arrivée").ok().rows(), ["1", "2"]);
}

fn select_json(content: &str) -> Finished {
    let sql = table("in.json", "").replace("'csv'", "'json'") + "SELECT city, `load` FROM t";
    Sandbox::new().write("in.json", content).job(&sql)
}

#[test]
fn json_lines_may_end_in_cr_alone() {
    assert_eq!(select_json("{\"city\":\"a\",\"load\":1}\r{\"city\":\"b\"}\r").ok().rows(), ["a,1.0", "b,"]);
}

#[test]
fn a_json_field_is_matched_as_a_header_is() {
    let finished = select_json("{\"City\":\"a\",\"LOAD\":1}\n{\"city\":\"b\",\"_load\":2}\n").ok();
    assert_eq!(finished.rows(), ["a,1.0", "b,2.0"]);
    assert!(finished.stderr.contains("field `City` is read as `city`"), "{}", finished.stderr);
    let both = "{\"City\":\"x\",\"city\":\"a\"}\n{\"city\":\"b\",\"City\":\"x\"}\n";
    assert_eq!(select_json(both).ok().rows(), ["a,", "b,"]);
    select_json("{\"City\":\"a\",\"CITY\":\"b\"}\n")
        .fails_saying(&["both `City` and `CITY` could be `city`"]);
}

#[test]
fn the_numbers_that_python_adds_to_json_are_named() {
    select_json("{\"city\": \"Köln\", \"load\": NaN}\n").fails_saying(&["line 1", "JSON has no NaN"]);
    select_json("{\"load\": -Infinity}\n").fails_saying(&["line 1", "JSON has no Infinity"]);
    assert_eq!(select_json("{\"load\": \"-Infinity\"}\n").ok().rows(), [",-Infinity"]);
}

#[test]
fn a_number_is_read_alike_whichever_columns_a_job_uses() {
    let sql = "CREATE TABLE t (n DOUBLE, x DOUBLE) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
               SELECT n FROM t";
    let finished = Sandbox::new().write("in.csv", "n;x\n1.234;0,5\n").job(sql).ok();
    assert!(finished.rows() == ["1234.0"] && finished.stderr.contains("since '0,5'"), "{}", finished.stderr);
}

#[test]
fn a_decimal_comma_counts_after_many_whole_numbers() {
    let whole = "Bern;1;2024-03-13\n".repeat(1000);
    let finished =
        select(format!("city;load;ts\n{whole}Chur;1.234;2024-03-13\nBiel;1,5;2024-03-13\n"), "").ok();
    assert_eq!(finished.rows()[1000..], ["Chur,1234.0,2024-03-13T00:00:00", "Biel,1.5,2024-03-13T00:00:00"]);
}
