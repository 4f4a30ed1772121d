//! Inputs that no watermark can serve, and wrong clocks that could pass for a jump.

use crate::harness::{Finished, Sandbox};

fn sorted(times_ms: impl Iterator<Item = i64>, flags: &str) -> (Sandbox, Finished) {
    let rows: String = times_ms.map(|ms| format!("{}\n", 1_704_067_200_000 + ms)).collect();
    let sql = "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts))
        WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv'); SELECT * FROM t ORDER BY ts";
    let sandbox = Sandbox::new();
    let run = sandbox.write("in.csv", rows).write("job.sql", sql).run(&format!("run job.sql {flags}"));
    (sandbox, run)
}

#[test]
fn a_file_that_is_not_in_order_of_arrival_fails_and_names_the_way_out() {
    let newest_first = (0..2000).rev().map(|row| 240_000 * row).collect::<Vec<_>>();
    let by_device = (0..2000).map(|row| 1000 * (row % 200) + row / 200).collect();
    for times_ms in [newest_first, by_device] {
        let (sandbox, run) = sorted(times_ms.iter().copied(), "");
        run.fails_saying(&["newest first, or sorted by another column", "--exact"]);
        assert_eq!(sorted(times_ms.into_iter(), "--exact").1.ok().counts(), [2000, 2000, 0, 0]);
        let report = sandbox.run("tune in.csv").ok().stdout;
        assert!(
            report.contains("--exact") && !report.lines().last().unwrap().contains("ADAPTIVE"),
            "{report}"
        );
    }
}

#[test]
fn after_a_run_of_wrong_clocks_the_stream_comes_back_or_the_job_stops() {
    let with_wrong = |count: i64| {
        (0..20_000)
            .map(move |row| 100 * row + if (5000..5000 + count).contains(&row) { 86_400_000 } else { 0 })
    };
    assert_eq!(sorted(with_wrong(20), "").1.ok().counts(), [20_000, 20_000, 0, 0]);
    sorted(with_wrong(2000), "").1.fails_saying(&["wrong clock", "--exact"]);
}
