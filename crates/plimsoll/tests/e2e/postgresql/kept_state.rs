//! State folders of format 1 whose sinks have unsent rows. The checkpoints name their schemas.

use super::Schema;
use crate::kept::{copy_of, resume};
use crate::services::{POSTGRESQL, setting};

fn url() -> String {
    let (host, port, user, password) =
        (setting("host"), POSTGRESQL.port(), setting("user"), setting("password"));
    format!("jdbc:postgresql://{host}:{port}/postgres?user={user}&password={password}")
}

#[test]
fn a_killed_job_sends_what_the_server_lacks_and_goes_on() {
    let _server = POSTGRESQL.share();
    let schema = Schema::named(
        "kept_killed",
        "CREATE TABLE moving (car text PRIMARY KEY, speed int); INSERT INTO moving VALUES ('a', 1), ('b', 2);
         CREATE TABLE passes AS TABLE moving;
         CREATE TABLE plimsoll_commits (sink text PRIMARY KEY, records bigint, committed_at timestamptz);
         INSERT INTO plimsoll_commits
         VALUES ('plimsoll-97371d55d41f5142-ef5c6c06', 2), ('plimsoll-97371d55d41f5142-dde75ad6', 2)",
    );
    let sandbox = copy_of("postgresql");
    let mut running = resume(&sandbox, &url());
    running.send("c,0\ne,6\n");
    // The row with a NUL is rejected by each of the two sinks.
    assert_eq!(running.finish().ok().counts(), [8, 14, 0, 2]);
    let passes = ["a,1", "a,4", "b,0", "b,2", "c,0", "c,3", "e,6"];
    assert_eq!(schema.query("SELECT * FROM passes ORDER BY 1, 2"), passes);
    assert_eq!(schema.query("SELECT * FROM moving ORDER BY 1"), ["a,4", "e,6"]);
}

#[test]
fn a_finished_job_rejects_the_row_that_failed_it() {
    let _server = POSTGRESQL.share();
    let schema = Schema::named("kept_finished", "CREATE TABLE passes (car text)");
    let sandbox = copy_of("postgresql-finished");
    for _ in 0..2 {
        let finished = resume(&sandbox, &url()).finish().ok();
        assert_eq!(finished.counts(), [3, 2, 0, 1]);
        let rows: Vec<_> =
            finished.logged("reject_files").iter().map(|reject| reject["text"].clone()).collect();
        assert_eq!(rows, [r#"{"car":"b\u0000"}"#]);
        assert_eq!(schema.query("SELECT car FROM passes ORDER BY car"), ["a", "c"]);
    }
}
