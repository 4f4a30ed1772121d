//! `plimsoll infer`.

use super::*;

/// The declaration, once a job has read every one of the file's `rows` with it.
#[track_caller]
fn declared(content: impl AsRef<[u8]>, rows: u64) -> String {
    let sandbox = Sandbox::new();
    let declaration = sandbox.write("my data.txt", content).run("infer my*").ok().stdout;
    assert_eq!(
        sandbox.job(&format!("{declaration} SELECT * FROM my")).ok().counts()[..2],
        [rows, rows],
        "{declaration}"
    );
    declaration.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_spreadsheets_export_gets_its_types_and_options() {
    let content = "Loads;;;;;;\nPost code;Load;n;On;Day;Received at;Time\n\
                   08001;1.234,5;7;true;12.03.2024;1710324000;12.03.2024 10:00\n\
                   75001;NA;-3;FALSE;13.03.2024;1710324001;12.03.2024 10:01\n";
    let expected = "CREATE TABLE `my` ( `Post code` STRING, `Load` DOUBLE, `n` BIGINT, `On` BOOLEAN, `Day` DATE, \
        `Received at` TIMESTAMP(3), `Time` TIMESTAMP(3), WATERMARK FOR `Time` AS ADAPTIVE_WATERMARK(`Time`, 0.001) \
        ) WITH ( 'connector' = 'filesystem', 'path' = 'my*', 'format' = 'csv', 'csv.field-delimiter' = ';', \
        'csv.decimal-mark' = ',', 'csv.null-literal' = 'NA', 'time-format' = 'day-first' );";
    assert_eq!(declared(content, 2), expected);
    assert!(declared("a,1.5\nb,2\n", 2).contains("( `column1` STRING, `column2` DOUBLE )"));
}

#[test]
fn json_keeps_its_order_and_its_nesting() {
    let content = r#"{"ts":1710324000000,"id":"7","pos":{"y":1,"x":2.5},"tags":[],"user_id":1710324000}
        {"ts":1710324000001,"id":"8","pos":null,"tags":[{"on":true}],"any`":1}
        {"ts":1710324000002,"any`":"x"}"#;
    let columns = "( `ts` TIMESTAMP(3), `id` STRING, `pos` ROW<`y` BIGINT, `x` DOUBLE>, `tags` ARRAY<ROW<`on` BOOLEAN>>, \
                   `user_id` BIGINT, `any``` STRING, WATERMARK FOR `ts`";
    assert!(declared(content, 3).contains(columns), "{}", declared(content, 3));
}

#[test]
fn it_guesses_no_order_of_day_and_month() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in.csv", "a,day\nx,01/02/2024\n")
        .run("infer in.csv")
        .fails_saying(&["`day`", "--time-format"]);
    assert!(
        sandbox
            .run("infer in.csv --time-format month-first")
            .ok()
            .stdout
            .contains("'time-format' = 'month-first'")
    );
    sandbox.write("in.csv", "\n").run("infer in.csv").fails_saying(&["in.csv", "no record"]);
}

#[test]
fn a_time_that_is_often_missing_is_no_event_time() {
    let csv = "closed,opened\n2024-03-14 10:00,2024-03-13 10:00\n,2024-03-13 11:00\n";
    assert!(declared(csv, 2).contains("WATERMARK FOR `opened`"));
    assert!(!declared("{\"closed\":\"2024-03-14 10:00\"}\n{\"closed\":null}\n{}\n", 3).contains("WATERMARK"));
}

#[test]
fn whole_numbers_stay_whole_with_their_thousands_apart() {
    assert!(declared("n;x\r1.234;0,5\r7;1.234\r", 2).contains("( `n` BIGINT, `x` DOUBLE )"));
}

#[test]
fn a_column_of_text_does_not_settle_the_decimal_mark() {
    for other in
        [["192.168.100.200", "192.168.100.21"], ["192.168.100.200", "10.100.100.100"], ["\"1,2\"", "\"3,4\""]]
    {
        for delimiter in [",", ";"].into_iter().filter(|&it| it == "," || !other[0].contains(',')) {
            let declaration = declared(
                format!("a{delimiter}volts\n{}{delimiter}3.350\n{}{delimiter}3.367\n", other[0], other[1]),
                2,
            );
            assert!(
                declaration.contains("( `a` STRING, `volts` DOUBLE )")
                    && !declaration.contains("decimal-mark"),
                "{declaration}"
            );
        }
    }
}

#[test]
fn it_looks_far_into_a_file_and_says_where_it_stopped() {
    let rows = |count: usize| {
        format!("{{\"gain\":1,\"pad\":\"{}\"}}\n", "x".repeat(20_000)).repeat(count) + "{\"gain\":0.5}\n"
    };
    assert!(declared(rows(300), 301).starts_with("CREATE TABLE `my` ( `gain` DOUBLE"));
    let partly = Sandbox::new().write("in", rows(900)).run("infer in").ok().stdout;
    assert!(partly.starts_with("-- Only the first 838 lines of in were looked at"), "{partly}");
}
