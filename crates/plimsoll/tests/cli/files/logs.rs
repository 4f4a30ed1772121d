//! `sort` on plain lines.

use super::*;

#[track_caller]
fn assert_sorts(entries: [&str; 3], flags: &str) {
    let finished = sort([entries[2], entries[0], entries[1]].concat(), flags).ok();
    assert_eq!((finished.stdout.as_str(), finished.counts()), (entries.concat().as_str(), [3, 3, 0, 0]));
}

#[test]
fn a_stack_trace_stays_with_its_line() {
    let trace = "2024-03-13 10:00:01,500 ERROR failed\njava.io.IOException: closed\n\tat Main.run(Main.java:7)\n\n\
                 Caused by: no answer since 2024-03-13 09:00:00\n";
    assert_sorts(
        ["2024-03-13 10:00:00,250 INFO up, at last\n", trace, "2024-03-13 10:00:02,000 WARN \"slow\n"],
        "",
    );
}

#[test]
fn the_logs_of_servers_need_no_flag() {
    let request =
        |time: &str| format!("192.0.2.1 - - [{time}] \"GET /?at=2020-01-01T00:00 HTTP/1.1\" 200 5\n");
    let requests = ["13/Mar/2024:11:00:00 +0100", "13/Mar/2024:10:00:01 +0000", "13/Mar/2024:05:00:02 -0500"]
        .map(request);
    assert_sorts([&requests[0], &requests[1], &requests[2]], "");
    assert_sorts(
        [
            "Dec 31 23:59:58 gw cron[1]: a\n",
            "Dec 31 23:59:59 gw cron[1]: b\n",
            "Jan  1 00:00:00 gw cron[1]: c\n",
        ],
        "",
    );
    assert_sorts(
        [
            "[Wed Mar 13 10:00:00.5 2024] a\n",
            "[Wed Mar 13 10:00:01.25 2024] b\n",
            "[Thu Mar 14 09:00:00.0 2024] c\n",
        ],
        "",
    );
    assert_sorts(["1710324000.5 a\n", "1710324000.75 b\n", "1710324001 c\n"], "");
    assert_sorts(
        ["I0313_10.00.00 a\n", "E0313_10.00.01 b\n more\n", "I0314_09.00.00 c\n"].map(|line| &line[1..]),
        "--time-format MMdd_HH.mm.ss",
    );
}

#[test]
fn lines_before_the_first_time_are_set_aside() {
    let finished = sort("\tat Main.run\n2024-03-13 10:00:01 b\n2024-03-13 10:00:00 a", "").ok();
    assert_eq!(finished.stdout, "2024-03-13 10:00:00 a\n2024-03-13 10:00:01 b\n");
    assert_eq!(finished.logged("reject_files")[0]["text"], "\tat Main.run");
    sort("no time\nin these\n", "").fails_saying(&["hold no time", "--time-format"]);
    sort("2024-03-13 10:00:00 a\n", "--time ts").fails_saying(&["leave out --time"]);
}

#[test]
fn the_last_line_of_a_live_log_does_not_wait_for_another() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("sort --delay 0s --idle-timeout 100ms");
    running.send("2024-03-13 10:00:00 failed\n\tat Main.run\n");
    assert_eq!([running.line(), running.line()], ["2024-03-13 10:00:00 failed", "\tat Main.run"]);
    assert_eq!(running.finish().ok().counts(), [1, 1, 0, 0]);
}

#[test]
fn a_time_is_found_among_colours_and_spaces_that_do_not_break() {
    let coloured = "\x1b[0m\x1b[1;31m2024-03-13 10:00:01\x1b[0m b\n\x1b[31m\tsince 2024-03-13 09:00:00\n";
    assert_sorts(["2024-03-13 10:00:00 a\n", coloured, "[\x1b[2m2024-03-13 10:00:02\x1b[0m] c\n"], "");
    assert_sorts(
        ["3/13/2024 9:00\u{202f}AM a\n", "3/13/2024\u{a0}10:00 AM b\n", "3/13/2024 1:00\u{202f}PM c\n"],
        "",
    );
}

#[test]
fn lines_may_end_in_cr_alone() {
    assert_eq!(
        sort("May  1 08:00:02 b\rMay  1 08:00:01 a\r", "").ok().stdout,
        "May  1 08:00:01 a\nMay  1 08:00:02 b\n"
    );
}

/// The last word of each line, in whichever order the files are named.
#[track_caller]
fn merged(files: [&str; 2]) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("a", files[0]).write("b", files[1]);
    let [one, other] = ["sort a b", "sort b a"].map(|args| sandbox.run(args).ok());
    assert_eq!((&one.stdout, one.counts()[3]), (&other.stdout, 0));
    one.stdout.lines().filter_map(|line| line.rsplit(' ').next()).collect()
}

#[test]
fn each_log_is_read_in_its_own_way() {
    let service = "2026-10-23 10:00:05,000 ERROR 3\nException: expired at 2026-10-22 01:00:00 4\n2026-10-23 10:00:01,120 INFO 1\n";
    let web = "10.0.0.1 - - [23/Oct/2026:12:00:02 +0200] 2\n2001:db8::1 - - [23/Oct/2026:12:00:06 +0200] 5\n";
    assert_eq!(merged([service, web]), "12345");
    let leading = "INFO [main] 2026-10-23 10:00:05 3\nCaused by a lease of 2026-10-22 01:00:00 4\nWARN [pool 2] 2026-10-23 10:00:01 1\n";
    assert_eq!(merged([leading, web]), "12345");
}

#[test]
fn a_missing_year_comes_from_the_other_logs() {
    let dated = "2019-05-01 10:00:01 app 1\n2019-05-01 10:00:05 app 3\n";
    assert_eq!(merged([dated, "May  1 10:00:03 host 2\nMay  1 10:00:06 host 4\n"]), "1234");
    // One of these has today in it, whatever day it is.
    let months = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    for first in 0..12 {
        let line = |step: usize| format!("{} 10 10:00:00 host {step}\n", months[(first + step) % 12]);
        assert_eq!(merged([&(line(0) + &line(1)), &(line(2) + &line(3))]), "0123");
        assert_eq!(merged([&[0, 2, 4, 7, 9].map(line).concat(), ""]), "02479");
    }
    assert_eq!(
        merged(["Mar  1 10:00:00 host 3\nFeb 29 10:00:00 host 2\n", "Feb 28 10:00:00 host 1\n"]),
        "123"
    );
    let years: String = months.repeat(2).iter().map(|month| format!("{month} 10 10:00:00 host\n")).collect();
    sort(years, "").fails_saying(&["has no year", "too far apart"]);
}

#[test]
fn a_zones_name_counts_where_the_log_has_zones() {
    for times in [
        ["2024-10-27 02:50:00.100 CEST", "2024-10-27 02:10:00.100 CET", "2024-10-27 02:55:00.100 CET"],
        ["2024-05-01 14:00:00 UTC", "2024-05-01 11:00:00 EDT", "2024-05-01 09:00:00 PDT"],
        ["2018-02-17 23:50:00 -02", "2018-02-17 23:10:00 -03", "2018-02-17 23:55:00 -03"],
        ["2024-05-01 10:00:00 gate", "2024-05-01 10:00:01 WEST", "2024-05-01 10:00:02 -12"],
    ] {
        let lines = times.map(|time| format!("{time} text\n"));
        assert_sorts([&lines[0], &lines[1], &lines[2]], "");
    }
    let unclear = "2024-05-01 10:00:01 CST b\n2024-05-01 10:00:00 CST a\n";
    sort(unclear, "").fails_saying(&["CST", "several meanings", "--time-zone"]);
    assert!(sort(unclear, "--time-zone Asia/Shanghai").ok().stderr.contains("is 2024-05-01T02:00:01"));
}

#[test]
fn a_time_that_cannot_be_read_whole_is_rejected_and_not_passed_over() {
    let content = "20240501-10:0:1:100|a\n20240501-10:0:9:86|c\n20240501-10:0:5:300|b\n";
    let finished = sort(content, "--time-format yyyyMMdd-H:m:s:SSS").ok();
    assert_eq!(finished.logged("reject_files")[0]["text"], "20240501-10:0:9:86|c");
    assert_eq!(sort("2024-05-01 10:00:00 a\n2024-13-01 10:00:00 b\n", "").ok().counts(), [2, 1, 0, 1]);
    sort("2024-05-01 10:00:00:900 b\n2024-05-01 10:00:00:100 a\n", "")
        .fails_saying(&["10:00:00:900", "--time-format"]);
}

#[test]
fn a_time_in_a_message_is_not_taken_for_the_lines_own() {
    let lines = [
        "E0501 10:00:01.123456 1 a.go:1] expires 2024-05-01T11:00:00Z\n",
        "I0501 10:00:03.123456 1 a.go:1] expires 2024-05-01T10:30:00Z\n",
        "I0501 10:00:05.123456 1 a.go:1] done\n",
    ];
    sort(lines.concat(), "").fails_saying(&["'10:00:01.123456' has no date", "--time-format"]);
    let sandbox = Sandbox::new();
    let mut command = sandbox.write("in", [lines[2], lines[1], lines[0]].concat()).command("sort in");
    assert_eq!(
        sandbox.spawn(command.args(["--time-format", "MMdd HH:mm:ss.SSSSSS"])).finish().ok().stdout,
        lines.concat()
    );
    sort("[1.5] up\n[2.5] clock set to 2024-05-01 10:00:00\n[3.5] down\n", "")
        .fails_saying(&["part of a message"]);
}

#[test]
fn a_log_with_delimiters_in_it_is_no_table() {
    for (line, flags) in [
        ("\x1b[32mMay 19 \x1b[33m09:24:0#\x1b[0m h\n", ""),
        ("2024-05-01\t10:00:0#\tb\tx\n", ""),
        ("171455760#.5\tBrowser (X11; Linux; en)\n", ""),
        ("- 171455760# n1 b\n", "--time-format epoch"),
        ("web | {\"level\":\"info\",\"ts\":171455760#.5,\"msg\":\"b\"}\n", "--time-format epoch"),
    ] {
        let lines = ["1", "2", "3"].map(|second| line.replace('#', second));
        assert_sorts([&lines[0], &lines[1], &lines[2]], flags);
        if !flags.is_empty() {
            sort(lines.concat(), "").fails_saying(&["'1714557601", "say `epoch`"]);
        }
    }
    let said = sort("no time\n", "--time-format yyyyMMdd").fails_saying(&["fits the time format"]);
    assert!(!said.contains("--time-format"), "{said}");
}
