//! A row that the server refuses is one reject.

use rustix::process::Signal;

use super::{Schema, run};
use crate::harness::{Finished, Sandbox, wait_until};
use crate::services::POSTGRESQL;

const MODES: [&str; 2] = ["", "--state state"];
const KEY: &str = ", PRIMARY KEY (car) NOT ENFORCED";

fn rejects(finished: &Finished, field: &str) -> Vec<String> {
    finished.logged("reject_files").iter().map(|reject| reject[field].as_str().unwrap().into()).collect()
}

#[test]
fn a_nul_is_rejected_with_its_record() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with("CREATE TABLE t (s text)");
    let job = schema.copy("s STRING", "", "").replace("'csv'", "'json'");
    let lines = [r#"{"s": "a\\u0000"}"#, r#"{"s": "b\\\u0000"}"#, r#"{"s": "c"}"#];
    for flags in MODES {
        let finished = run(&job, &lines.join("\n"), flags).ok();
        assert_eq!((finished.counts(), rejects(&finished, "text")), ([3, 2, 0, 1], vec![lines[1].into()]));
        assert_eq!(finished.logged("reject_files")[0]["line"], 2);
        assert_eq!(schema.query("DELETE FROM t RETURNING s"), [r"a\u0000", "c"]);
    }
}

#[test]
fn each_kind_of_refusal_is_named_and_harms_no_other_row() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with(
        "CREATE TABLE roads (id int PRIMARY KEY); INSERT INTO roads VALUES (1);
         CREATE TABLE t (car varchar(4) UNIQUE, speed smallint NOT NULL CHECK (speed >= 0),
           road int REFERENCES roads DEFERRABLE INITIALLY DEFERRED, note text UNIQUE);
         CREATE FUNCTION no_vans() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no vans''; END';
         CREATE TRIGGER no_vans BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.car = 'van') EXECUTE FUNCTION no_vans()",
    );
    let noise: String = (0..2000_u64).map(|n| format!("{:x}", n.wrapping_pow(7) % 999_983)).collect();
    let bad = [
        ("lorry,1,1,", "column `car` cannot take 'lorry': value too long"),
        ("bus,40000,1,", "column `speed` cannot take '40000'"),
        ("cab,-1,1,", "t_speed_check"),
        ("tram,,1,", "not-null"),
        ("7,1,1,", "t_car_key"),
        ("jeep,1,2,", "t_road_fkey"),
        ("van,1,1,", "no vans"),
        (&format!("bike,1,1,{noise}"), "index row"),
    ];
    let good =
        |part: usize| (part * 300..(part + 1) * 300).map(|n| format!("{n},1,1,\n")).collect::<String>();
    let input: String = bad.iter().enumerate().map(|(part, (row, _))| good(part) + row + "\n").collect();
    let job = schema.copy("car STRING, speed INT, road INT, note STRING", "", "");
    for flags in MODES {
        let finished = run(&job.replace("'csv'", "'csv', 'csv.null-literal' = ''"), &input, flags).ok();
        assert_eq!(finished.counts(), [2408, 2400, 0, 8]);
        for (reason, (_, words)) in rejects(&finished, "reason").iter().zip(bad) {
            assert!(reason.contains(words), "{reason}");
        }
        assert_eq!(schema.query("DELETE FROM t RETURNING car").len(), 2400);
    }
}

#[test]
fn an_update_that_the_server_refuses_leaves_no_stale_row() {
    let _server = POSTGRESQL.share();
    for flags in MODES {
        let schema = Schema::with(
            "CREATE TABLE t (car varchar(4) PRIMARY KEY, speed smallint); INSERT INTO t VALUES ('bus', 1), ('lorr', 1)",
        );
        let job = schema.copy("car STRING, speed INT", KEY, "");
        assert_eq!(run(&job, "bus,40000\nlorry,2\na\0,3\ncab,4\n", flags).ok().counts(), [4, 1, 0, 3]);
        assert_eq!(schema.query("SELECT * FROM t ORDER BY car"), ["cab,4", "lorr,1"]);
    }
}

#[test]
fn a_reject_is_logged_once_through_kills_stops_and_a_change_of_table() {
    let _server = POSTGRESQL.share();
    let (sandbox, schema) =
        (Sandbox::new(), Schema::with("CREATE TABLE t (n smallint); CREATE TABLE u (n int)"));
    let job = schema.copy("n INT", "", "");
    let start = |job: &str, interval: &str| {
        let job = format!("SET 'execution.checkpointing.interval' = '{interval}'; {job}");
        sandbox.write("job.sql", job).start("run job.sql --state state")
    };
    let mut killed = start(&job, "2s");
    killed.send("1\n40001\n");
    killed.wait_until_it_says("rejected a row");
    drop(killed);

    // The second reject comes of the stop's own checkpoint.
    let mut stopped = start(&job, "1h");
    stopped.send("2\n40002\n");
    wait_until("the input is read", || {
        rustix::io::ioctl_fionread(stopped.child.stdin.as_ref().unwrap()) == Ok(0)
    });
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.wait().ok().counts(), [4, 2, 0, 2]);

    let finished = start(&job.replace("'t'", "'u'"), "1h").finish().ok();
    assert_eq!(finished.counts(), [4, 2, 0, 2]);
    assert_eq!(rejects(&finished, "text"), [r#"{"n":40001}"#, r#"{"n":40002}"#]);
    assert_eq!(schema.query("SELECT n FROM t ORDER BY n"), ["1", "2"]);
}
