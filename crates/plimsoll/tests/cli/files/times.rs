//! Spellings of times, and the flags that settle those in doubt.

use super::*;

fn with_times(times: [&str; 3]) -> String {
    format!(
        "city,load,ts\nZürich,1234.5,\"{}\"\nMálaga,0.25,\"{}\"\nOrléans,-7.125,\"{}\"\n",
        times[0], times[1], times[2]
    )
}

#[test]
fn one_date_that_fits_only_one_way_settles_the_others() {
    for times in [
        ["13/03/2024 10:00:02", "12/03/2024 10:00", "12/03/2024 10:00:01"],
        ["3/13/2024 10:00:02 AM", "3/12/2024 10:00 AM", "3/12/2024 10:00:01 AM"],
        ["3/13/2024\u{a0}10:00:02", "3/12/2024, 10:00\u{202f}AM", "3/12/2024, 10:00:01\u{202f}AM"],
        ["13.03.2024 10:00:02", "12.03.2024 10:00:00", "12.03.2024 10:00:01"],
        ["13/Mar/2024:11:00:02 +0100", "Tue, 12 Mar 2024 10:00:00 GMT", "March 12, 2024 10:00:01"],
        ["1710324002", "1710237600000000", "1710237601.000"],
    ] {
        assert_eq!(select(with_times(times), "").ok().rows(), ROWS, "{times:?}");
        assert_eq!(cities(&sort(with_times(times), "--time ts").ok()), ["Má", "Or", "Zü"], "{times:?}");
    }
}

#[test]
fn the_date_that_settles_it_may_be_far_down() {
    let content = format!("city,load,ts\n{}Chur,1,13/02/2024\n", "Bern,1,01/02/2024\n".repeat(40_000));
    let finished = select(content, "").ok();
    assert_eq!((finished.rows()[0], finished.counts()[1]), ("Bern,1.0,2024-02-01T00:00:00", 40_001));
}

#[test]
fn dates_that_fit_both_ways_are_never_guessed() {
    let content = with_times(["01/02/2024", "02/01/2024", "03/01/2024"]);
    let words = ["in.csv", "line 2", "'01/02/2024'", "day-first", "month-first", "--time-format"];
    select(&content, "").fails_saying(&words);
    sort(&content, "--time ts").fails_saying(&words);
    Sandbox::new().write("in.csv", &content).run("tune in.csv --time ts").fails_saying(&words);
    assert_eq!(cities(&sort(&content, "--time-format day-first").ok()), ["Má", "Or", "Zü"]);
    assert_eq!(cities(&sort(&content, "--time-format month-first").ok()), ["Zü", "Má", "Or"]);
    sort(with_times(["13/01/2024", "01/13/2024", "01/01/2024"]), "").fails_saying(&[
        "line 3",
        "the month first",
        "the day first",
    ]);
}

#[test]
fn a_format_and_a_zone_come_from_a_table_or_from_flags() {
    let content = with_times(["13.03.24 11h00:02", "12.03.24 11h00:00", "12.03.24 11h00:01"]);
    select(&content, "").fails_saying(&["line 2", "--time-format"]);
    let options = ", 'time-format' = 'dd.MM.yy HH''h''mm:ss', 'time-zone' = 'Europe/Zurich'";
    assert_eq!(select(&content, options).ok().rows(), ROWS);

    let sandbox = Sandbox::new();
    sandbox
        .write("in.csv", content.replace(" 11h", "_11h"))
        .write("job.sql", table("in.csv", "") + "SELECT * FROM t");
    assert_eq!(
        sandbox.run("run job.sql --time-format %d.%m.%y_%Hh%M:%S --time-zone +01:00").ok().rows(),
        ROWS
    );
    let wrong = sandbox.run("run job.sql --time-format yyyy-mm-dd");
    assert_eq!((wrong.code, wrong.stderr.contains("MM is the month")), (Some(2), true), "{}", wrong.stderr);
}

#[test]
fn numbers_that_look_like_dates_are_not_guessed() {
    let days = with_times(["45364.4166898148", "45363.4166666667", "45363.4166782407"]);
    select(&days, "").fails_saying(&["say `spreadsheet`"]);
    assert!(select(&days, ", 'time-format' = 'epoch'").ok().stdout.contains("1970-01-01T12:36:04"));
    assert_eq!(select(&days, ", 'time-format' = 'spreadsheet'").ok().rows(), ROWS);
    let compact = with_times(["20240313100002", "20240312100000", "20240312100001"]);
    select(&compact, "").fails_saying(&["say `yyyyMMddHHmmss`"]);
    assert_eq!(select(&compact, ", 'time-format' = 'yyyyMMddHHmmss'").ok().rows(), ROWS);
}

#[test]
fn a_spreadsheets_days_are_noticed_beside_other_times_and_in_a_date() {
    let content = "ts;seen\ndays;\n45364,25;2024-03-13 07:00\n45364,5;2024-03-13 13:00\n";
    sort(content, "--time ts --arrival seen").fails_saying(&["'45364,25' is in doubt"]);

    let dates = |options: &str| {
        let sql = table("in.csv", options).replace("TIMESTAMP(3)", "DATE") + "SELECT ts FROM t";
        Sandbox::new().write("in.csv", "city,load,ts\nBern,1,45364\n").job(&sql)
    };
    dates("").fails_saying(&["'45364' is not a DATE", "say `spreadsheet`"]);
    assert_eq!(dates(", 'time-format' = 'spreadsheet'").ok().rows(), ["2024-03-13"]);
}

#[test]
fn with_two_columns_of_times_sort_asks_which() {
    sort("sent,seen\n2024-03-13,2024-03-14\n", "").fails_saying(&["--time", "sent, seen"]);
    let nested = "{\"n\":1,\"meta\":{\"ts\":\"2024-03-13\"}}\n{\"n\":2,\"meta\":{\"ts\":\"2024-03-12\"}}\n";
    assert!(sort(nested, "").ok().stdout.starts_with("{\"n\":2"));
}

#[test]
fn a_date_and_a_time_in_two_columns_are_taken_together() {
    let csv = "Date,Time,n\n2024-05-02,09:00:00,3\n2024-05-01,10:00:05,2\n2024-05-01,10:00:01,1\n";
    let last_fields =
        |finished: Finished| finished.ok().rows().iter().map(|row| &row[row.len() - 1..]).collect::<String>();
    for flags in ["", "--time Date,Time", "--time 1,2"] {
        assert_eq!(last_fields(sort(csv, flags)), "123");
    }
    assert_eq!(last_fields(sort(csv, "--time Date")), "213");
    assert!(sort(csv, "").stderr.contains("going by `Date` and `Time`, where '2024-05-02 09:00:00' is"));
    assert_eq!(sort(csv.replace("10:00:05", ""), "").ok().counts(), [3, 2, 0, 1]);
    sort(csv.replace(':', "."), "").fails_saying(&["--time Date,Time"]);
    let json = "{\"day\":\"2024-05-01\",\"at\":\"10:05\"}\n{\"day\":\"2024-05-01\",\"at\":\"9:01\"}\n";
    assert!(sort(json, "").ok().stdout.ends_with("10:05\"}\n"));
}

#[test]
fn one_file_settles_the_order_of_day_and_month_for_the_others() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "ts,n\n01/03/2024,3\n02/01/2024,1\n").write("b", "ts,n\n13/02/2024,2\n");
    for files in ["a b", "b a"] {
        assert_eq!(
            sandbox.run(&format!("sort {files}")).ok().rows(),
            ["02/01/2024,1", "13/02/2024,2", "01/03/2024,3"]
        );
    }
}

#[test]
fn milliseconds_from_1971_are_not_taken_for_seconds() {
    let content = with_times(["946684800000", "31536000000", "631152000000"]);
    select(&content, "").fails_saying(&["'31536000000' is in doubt", "TO_TIMESTAMP_LTZ"]);
    assert_eq!(cities(&sort(&content, "--time ts --time-unit ms --exact").ok()), ["Má", "Or", "Zü"]);
}
