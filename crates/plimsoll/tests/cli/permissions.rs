//! What a job keeps of its input is closed to other users.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::Sandbox;

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    path.read_dir().into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn state_late_and_reject_files_are_private() {
    let sql = "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv'); SELECT * FROM t ORDER BY ts";
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "5\n9\n1\nabc\n").write("job.sql", sql);
    assert_eq!(
        sandbox.run("run job.sql --state var/state --late late --rejects bad").ok().counts(),
        [4, 2, 1, 1]
    );
    ["var", "late", "bad"].iter().for_each(|name| assert_private(&sandbox.path(name)));
}

#[test]
fn an_error_does_not_show_a_private_key() {
    let sql = "CREATE TABLE t (n INT) WITH ('connector' = 'kafka', 'topic' = 't', 'format' = 'csv',
        'properties.ssl.keystore.key' = '-----BEGIN PRIVATE KEY-----
MIIEvQIBADANBg
-----END PRIVATE KEY-----', 'mistyped' = 'x'); SELECT * FROM t";
    let said = Sandbox::new().job(sql).fails_saying(&["job.sql:"]);
    assert!(!said.contains("MIIEvQ"), "{said}");
}
