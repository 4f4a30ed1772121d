//! The PostgreSQL sink against a real server, which is set up and read with `psql`.

mod edits;
mod kept_state;
mod recovery;
mod refusals;
mod rejects;
mod writing;

use std::process::{Command, Stdio};

use crate::harness::{Finished, Sandbox};
use crate::services::{POSTGRESQL, setting, unique};

/// A schema of a test's own.
struct Schema {
    name: String,
}

impl Schema {
    fn with(tables: &str) -> Self {
        Self::named(&unique("test").replace('-', "_"), tables)
    }

    fn named(name: &str, tables: &str) -> Self {
        let schema = Self { name: name.into() };
        schema.query(&format!("DROP SCHEMA IF EXISTS {name} CASCADE; CREATE SCHEMA {name}; {tables}"));
        schema
    }

    fn psql(&self) -> Command {
        let mut psql = Command::new("psql");
        psql.args(["-XqAt", "-F,", "-h", setting("host"), "-U", setting("user"), "-d", "postgres"]);
        psql.args(["-p", &POSTGRESQL.port().to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        psql.env("PGPASSWORD", setting("password")).env("PGCLIENTENCODING", "UTF8");
        psql.env("PGOPTIONS", format!("-c search_path={} -c timezone=UTC", self.name));
        psql
    }

    /// The rows, with commas between their values.
    #[track_caller]
    fn query(&self, sql: &str) -> Vec<String> {
        let output = self.psql().args(["-c", sql]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
    }

    /// The table `b` of a job, which writes `t` here. `more` options start with a comma.
    fn table(&self, columns: &str, more: &str) -> String {
        let (host, port, user, password) =
            (setting("host"), POSTGRESQL.port(), setting("user"), setting("password"));
        format!(
            "CREATE TABLE b ({columns}) WITH ('connector' = 'jdbc', 'table-name' = 't',
               'url' = 'jdbc:postgresql://{host}:{port}/postgres?currentSchema={0}&ApplicationName={0}',
               'username' = '{user}', 'password' = '{password}'{more});\n",
            self.name
        )
    }

    /// A job that copies CSV from standard input. `key` is empty, or starts with a comma.
    fn copy(&self, columns: &str, key: &str, more: &str) -> String {
        piped(columns) + &self.table(&format!("{columns}{key}"), more) + "INSERT INTO b SELECT * FROM a;"
    }
}

fn piped(columns: &str) -> String {
    format!("CREATE TABLE a ({columns}) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');\n")
}

/// Runs a job on `input`, which is put in a file in place of standard input.
fn run(job: &str, input: &str, flags: &str) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.write("input", input).write("job.sql", job.replace("'path' = '-'", "'path' = 'input'"));
    sandbox.run(&format!("run job.sql {flags}"))
}
