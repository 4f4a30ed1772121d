//! What the `jdbc`, `upsert-kafka` and `mqtt` sinks refuse before they speak to a server.

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::harness::Sandbox;

#[test]
fn a_wrong_declaration_is_refused_with_its_place_and_without_its_password() {
    let (sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    let job = |key: &str, options: &str| {
        format!(
            "CREATE TABLE a (k STRING) WITH ('connector' = 'filesystem', 'path' = 'a.csv', 'format' = 'csv');
             CREATE TABLE b (k STRING{key}) WITH ({options});
             INSERT INTO b SELECT k FROM a;"
        )
    };
    let key = ", PRIMARY KEY (k) NOT ENFORCED";
    let jdbc = |url: &str, more: &str| {
        job("", &format!("'url' = '{url}', 'connector' = 'jdbc', 'table-name' = 't'{more}"))
    };
    let url = format!("jdbc:postgresql://{address}/db?user=me&password=hunter2");
    let kafka = format!(
        "'connector' = 'upsert-kafka', 'topic' = 't', 'properties.bootstrap.servers' = '{address}', \
         'key.format' = 'csv', 'value.format' = 'csv'"
    );
    let flink = format!("--flink {address}");
    let cases = [
        (jdbc(&url.replace("postgresql", "mysql"), ""), "", "only PostgreSQL"),
        (jdbc(&format!("jdbc:postgresql://me:hunter2@{address}/db"), ""), "", "must look like"),
        (jdbc(&format!("{url}&hunter2"), ""), "", "parameter 3"),
        (jdbc(&format!("{url}&sslmode=yes"), ""), "", "'verify-full'"),
        (jdbc(&format!("{url}&sslrootcert=none.pem"), ""), "", "cannot read none.pem"),
        (jdbc(&url.replace("user=me&", ""), ""), "", "'username' is missing"),
        (jdbc(&url, ", 'driver' = 'com.mysql.Driver'"), "", "org.postgresql.Driver"),
        (
            jdbc(&url, "").replace("INSERT INTO b SELECT k FROM a", "SELECT k FROM b"),
            "",
            "written but not read",
        ),
        (jdbc(&url, ""), &flink, "on Flink, plimsoll cannot write through the 'jdbc' connector"),
        (job("", &kafka), "", "needs a PRIMARY KEY"),
        (job(key, &kafka.replace("'key.format' = 'csv', ", "")), "", "'key.format' is missing"),
        (job(key, &format!("{kafka}, 'key.fields' = 'k'")), "", "is its PRIMARY KEY"),
        (job(key, &format!("{kafka}, 'key.fields-prefix' = 'k'")), "", "EXCEPT_KEY"),
        (job(key, &kafka), &flink, "on Flink, plimsoll cannot write through the 'upsert-kafka' connector"),
    ];
    sandbox.write("a.csv", "x\n");
    for (job, flags, why) in cases {
        let said = sandbox
            .write("job.sql", job)
            .run(&format!("run job.sql {flags}"))
            .fails_saying(&[why, "job.sql:2:"]);
        assert!(!said.contains("hunter2"), "{said}");
    }
    let updating = jdbc(&url, "").replace("FROM a;", "FROM a GROUP BY k HAVING COUNT(*) = 1;");
    sandbox.job(&updating).fails_saying(&["takes only new rows", "PRIMARY KEY"]);
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn one_mqtt_client_id_is_not_used_both_to_read_and_to_write() {
    let (sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    let table = |name: &str| {
        format!(
            "CREATE TABLE {name} (n INT) WITH ('connector' = 'mqtt', 'url' = 'mqtt://{address}',
               'topic' = '{name}', 'format' = 'csv', 'client-id' = 'plant');"
        )
    };
    for written in ["a", "b"] {
        let job = format!("{} {} INSERT INTO {written} SELECT n FROM a", table("a"), table("b"));
        sandbox.job(&job).fails_saying(&["'client-id'", "its input `a`"]);
    }
}
