//! Through kills and outages, the table gets the rows of an unbroken run.

use std::io::Write;
use std::process::Command;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rustix::process::Signal;

use super::Schema;
use crate::harness::{Sandbox, wait_until};
use crate::kills::{BUSIEST, BUSIEST_COLUMNS, Tally, has_unsent_rows, passes, run_with_kills, wanted_kills};
use crate::services::{POSTGRESQL, setting};

const ROWS: usize = 100_000;
const OFTEN: &str = "SET 'execution.checkpointing.interval' = '20ms';";

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

#[test]
fn killed_jobs_leave_the_table_of_unbroken_ones() {
    let server = POSTGRESQL.take();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(7);
    for (name, theirs, ours, query) in [
        ("append", "id int, road int, car int", "id INT, road INT, car INT", "SELECT * FROM passes"),
        ("upsert", "road int, car int, n bigint, PRIMARY KEY (road, car)", BUSIEST_COLUMNS, BUSIEST),
    ] {
        let printing = Sandbox::new();
        let printed = printing.job(&format!("{} {query};", passes(&printing, ROWS))).ok();
        let expected = sorted(printed.rows().into_iter().map(Into::into).collect());
        assert!(expected.len() > 2000);
        let (mut tally, most_kills) = (Tally::default(), wanted_kills().div_ceil(2));
        while tally.kills < most_kills {
            let (sandbox, schema) = (Sandbox::new(), Schema::with(&format!("CREATE TABLE t ({theirs})")));
            let job = format!("{} {} INSERT INTO b {query};", passes(&sandbox, ROWS), schema.table(ours, ""));
            let to_restart = Some(&server).filter(|_| tally.broker_restarts == 0);
            let counts = run_with_kills(
                sandbox.write("job.sql", job),
                &mut random,
                &mut tally,
                most_kills,
                to_restart,
            );
            assert!(sorted(schema.query("SELECT * FROM t")) == expected, "{name}: {tally:?}");
            assert_eq!(schema.query("SELECT records FROM plimsoll_commits"), [counts[1].to_string()]);
        }
        eprintln!("{name}: {tally:?}");
    }
}

#[test]
fn a_kill_between_the_checkpoint_and_the_commit_repeats_nothing() {
    let _server = POSTGRESQL.share();
    let (sandbox, schema) = (Sandbox::new(), Schema::with("CREATE TABLE t (n int)"));
    let job = OFTEN.to_owned() + &schema.copy("n INT", "", "");
    let mut running = sandbox.write("job.sql", job).start("run job.sql --state state");
    running.send("1\n");
    wait_until("the first row is out", || schema.query("SELECT n FROM t") == ["1"]);

    let mut holder = schema.psql().spawn().unwrap();
    holder.stdin.as_mut().unwrap().write_all(b"BEGIN; LOCK t IN SHARE MODE;\n").unwrap();
    let has_lock = |kind: &str| {
        !schema.query(&format!("SELECT 1 FROM pg_locks WHERE relation = 't'::regclass AND {kind}")).is_empty()
    };
    wait_until("the table is locked", || has_lock("granted AND mode = 'ShareLock'"));
    running.send("2\n");
    wait_until("the job is committing", || has_lock("NOT granted"));
    drop(running);
    assert!(holder.wait().unwrap().success());

    let copied =
        Command::new("cp").arg("-r").args(["state", "before"].map(|name| sandbox.path(name))).status();
    assert!(copied.unwrap().success());
    assert!(sandbox.run("run job.sql --state state").ok().stderr.contains("sending again 1 rows"));
    // As after a kill just past the commit: only the marker says that the row is out.
    assert!(!sandbox.run("run job.sql --state before").ok().stderr.contains("sending again"));
    assert_eq!(schema.query("SELECT n FROM t ORDER BY n"), ["1", "2"]);
    let grep = Command::new("grep").args(["-r", setting("password")]).arg(sandbox.path("state")).status();
    assert_eq!(grep.unwrap().code(), Some(1));
}

#[test]
fn a_strict_job_keeps_refused_rows_until_the_table_can_take_them() {
    let _server = POSTGRESQL.share();
    let (sandbox, schema) = (Sandbox::new(), Schema::with("CREATE TABLE t (n smallint)"));
    let job = schema.copy("n INT", "", "").replace("'-'", "'input'");
    sandbox.write("input", "1\n40000\n").write("job.sql", job);
    sandbox.run("run job.sql --state state --strict").fails_saying(&["'40000'", "kept for the next start"]);
    schema.query("ALTER TABLE t ALTER n TYPE int");
    sandbox.run("run job.sql --state state").ok();
    assert_eq!(schema.query("SELECT n FROM t ORDER BY n"), ["1", "40000"]);
}

#[test]
fn a_lost_server_is_waited_for() {
    let server = POSTGRESQL.take();
    let start = |flags: &str, options: &str| {
        let (sandbox, schema) = (Sandbox::new(), Schema::with("CREATE TABLE t (n int)"));
        let job = OFTEN.to_owned() + &schema.copy("n INT", "", options);
        let mut running = sandbox.write("job.sql", job).start(&format!("run job.sql {flags}"));
        running.send("1\n");
        wait_until("the first row is out", || schema.query("SELECT n FROM t") == ["1"]);
        (sandbox, schema, running)
    };
    let mut patient = [start("", ""), start("--state state", "")];
    let (_sandbox, _, mut impatient) = start("", ", 'sink.max-retries' = '2'");
    let (sandbox, schema, mut stopped) = start("--state state", "");
    let (settled, _, paused) = start("--state state", "");
    paused.signal(Signal::TERM);
    paused.wait().ok();
    server.stop();
    for running in patient.iter_mut().map(|job| &mut job.2).chain([&mut impatient, &mut stopped]) {
        running.send("2\n");
        running.wait_until_it_says("retrying");
    }
    impatient.wait().fails_saying(&["Connection refused"]);
    assert!(has_unsent_rows(&sandbox));
    stopped.signal(Signal::TERM);
    stopped.wait().fails_saying(&["kept for the next start"]);

    // A stop while a resumed job waits is an error only if it has unsent rows.
    for (sandbox, code) in [(&settled, 0), (&sandbox, 1)] {
        let mut waiting = sandbox.start("run job.sql --state state");
        waiting.wait_until_it_says("retrying");
        waiting.signal(Signal::TERM);
        assert_eq!(waiting.wait().code, Some(code));
    }
    let mut resumed = sandbox.start("run job.sql --state state");
    resumed.wait_until_it_says("retrying");

    server.start();
    for (_sandbox, schema, mut running) in patient {
        running.send("3\n");
        assert!(running.finish().ok().stderr.contains("recovered"));
        assert_eq!(schema.query("SELECT n FROM t ORDER BY n"), ["1", "2", "3"]);
    }
    assert!(resumed.finish().ok().stderr.contains("recovered"));
    assert_eq!(schema.query("SELECT n FROM t ORDER BY n"), ["1", "2"]);
}

#[test]
fn a_server_that_has_lost_commits_stops_the_job_until_that_is_accepted() {
    let _server = POSTGRESQL.share();
    let (sandbox, schema) = (Sandbox::new(), Schema::with("CREATE TABLE t (n int)"));
    let job = OFTEN.to_owned() + &schema.copy("n INT", "", "");
    let mut running = sandbox.write("job.sql", job).start("run job.sql --state state");
    running.send("1\n");
    wait_until("the first row is out", || schema.query("SELECT n FROM t") == ["1"]);
    schema.query("TRUNCATE t, plimsoll_commits");
    running.send("2\n");
    let said = running.wait().fails_saying(&["counts 0 rows", "1 were committed"]);
    schema.query(&said[said.find("INSERT INTO").unwrap()..said.rfind(';').unwrap()]);
    sandbox.run("run job.sql --state state").ok();
    assert_eq!(schema.query("SELECT n FROM t"), ["2"]);
}
