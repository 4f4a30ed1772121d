//! Nexmark's queries, against the answers that `cargo xtask nexmark record` took from Flink.

use std::fs::File;

use testbed::nexmark::{self, Digest, SAMPLE};

use crate::harness::Sandbox;

fn with_input() -> Sandbox {
    let sandbox = Sandbox::new();
    SAMPLE.write(&sandbox.path("in")).unwrap();
    sandbox
}

fn job(sandbox: &Sandbox, query: u32) -> String {
    nexmark::remove_results(&sandbox.path("in")).unwrap();
    nexmark::printing(&nexmark::job(query, &sandbox.path("in")).unwrap())
}

#[track_caller]
fn assert_as_on_flink(sandbox: &Sandbox, query: u32, printed: &str) {
    let digest = Digest::of_plimsoll(printed, &sandbox.path("in")).unwrap();
    assert_eq!(digest.to_string(), nexmark::recorded(query).unwrap(), "q{query}");
}

#[test]
fn the_rows_are_those_of_flink() {
    let sandbox = with_input();
    for (query, threads) in nexmark::answered().zip([1, 2, 5].into_iter().cycle()) {
        sandbox.write("job.sql", job(&sandbox, query));
        assert_as_on_flink(
            &sandbox,
            query,
            &sandbox.run(&format!("run job.sql --threads {threads}")).ok().stdout,
        );
    }
}

/// Bids from a pipe need not end, so the results come as a change log.
#[test]
fn the_updates_end_in_the_rows_of_flink() {
    let sandbox = with_input();
    let batched =
        "SET 'table.exec.mini-batch.enabled' = 'true'; SET 'table.exec.mini-batch.allow-latency' = '2s';";
    for (query, settings) in
        [(4, ""), (9, ""), (15, batched), (16, batched), (17, batched), (17, ""), (18, ""), (19, "")]
    {
        let piped = job(&sandbox, query).replace(sandbox.path("in/bid").to_str().unwrap(), "-");
        sandbox.write("job.sql", piped + settings);
        let bids = File::open(sandbox.path("in/bid/0.csv")).unwrap();
        let run = sandbox.spawn(sandbox.command("run job.sql").stdin(bids)).finish().ok();
        assert!(run.stdout.contains("\n-U,"), "q{query} updated nothing");
        assert_as_on_flink(&sandbox, query, &run.stdout);
    }
}

#[test]
fn windows_on_the_clock_count_each_bid_once() {
    let sandbox = with_input();
    let run = sandbox.job(&job(&sandbox, 12)).ok();
    let counted = run.rows().iter().map(|row| row.split(',').nth(1).unwrap().parse::<u64>().unwrap()).sum();
    assert_eq!([run.counts()[0], run.counts()[2]], [counted, 0]);
}

#[test]
fn each_winning_bid_has_a_running_mean() {
    let sandbox = with_input();
    let [means, winners] = [6, 9].map(|query| sandbox.job(&job(&sandbox, query)).ok().rows().len());
    assert_eq!(means, winners);
}
