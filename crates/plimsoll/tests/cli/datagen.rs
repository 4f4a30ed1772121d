//! The `datagen` connector.

use rustix::process::Signal;

use crate::harness::{Finished, Sandbox, wait_until};
use crate::recovery::checkpoints;

fn table(columns: &str, options: &str) -> String {
    format!("CREATE TABLE t ({columns}) WITH ('connector' = 'datagen', {options});")
}

fn run(columns: &str, options: &str, query: &str) -> Finished {
    Sandbox::new().job(&(table(columns, options) + query))
}

#[test]
fn values_keep_to_their_options() {
    let columns = "id BIGINT, n TINYINT, x DOUBLE, d DECIMAL(2, 1), s STRING, a ARRAY<ROW<b BOOLEAN, n INT>>, m MAP<STRING, DATE>, ts TIMESTAMP(3)";
    let options = "'fields.id.kind' = 'sequence', 'fields.id.start' = '-5', 'fields.id.end' = '9994', 'fields.n.null-rate' = '0.25',
        'fields.x.min' = '-1', 'fields.x.max' = '2.5', 'fields.s.length' = '20', 'fields.s.var-len' = 'true', 'fields.a.length' = '2',
        'fields.a.element.n.min' = '7', 'fields.a.element.n.max' = '9', 'fields.ts.max-past' = '1 h'";
    let query = "SELECT COUNT(DISTINCT id), MIN(id), MAX(id), MIN(n), MAX(n), COUNT(n) BETWEEN 7000 AND 8000, ROUND(MIN(x), 1), ROUND(MAX(x), 1),
        COUNT(d), MAX(d), MIN(CHAR_LENGTH(s)), MAX(CHAR_LENGTH(s)), COUNT(DISTINCT a), MIN(CARDINALITY(m)), (TIMESTAMPDIFF(SECOND, MIN(ts), MAX(ts)) + 30) / 60 FROM t";
    assert_eq!(
        run(columns, options, query).ok().rows(),
        ["10000,-5,9994,-128,127,true,-1.0,2.5,10000,9.9,1,20,36,3,60"]
    );
}

#[test]
fn a_wrong_option_is_named() {
    for (option, message) in [
        ("'fields.n.mx' = '1'", "did you mean `fields.n.max`"),
        ("'fields.n.max' = '300'", "fit the column's type"),
        ("'fields.n.min' = 'x'", "`x` is not a value"),
        ("'fields.n.kind' = 'sequence'", "'fields.n.start' is missing"),
        ("'fields.s.length' = '99999999999'", "longer than 16 MB"),
        ("'rows-per-second' = '0'", "at least 1"),
    ] {
        run("n TINYINT, s STRING", option, "SELECT * FROM t").fails_saying(&[message]);
    }
}

#[test]
fn a_resume_makes_the_same_rows_again() {
    let (sandbox, options) = (Sandbox::new(), "'rows-per-second' = '500'");
    let job = table("n BIGINT, ts TIMESTAMP(3)", options)
        + "SET 'execution.checkpointing.interval' = '1h'; SELECT * FROM t";
    let mut first = sandbox.write("job.sql", job).start("run job.sql --state state");
    let rows = [(); 20].map(|()| first.line());
    wait_until("its start is saved", || !checkpoints(&sandbox).is_empty());
    first.signal(Signal::KILL);
    first.wait();
    let mut again = sandbox.start("run job.sql --state state");
    assert_eq!([(); 20].map(|()| again.line()), rows);
}
