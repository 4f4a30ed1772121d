//! The files of SQL cases that both Flink and plimsoll answer.
//!
//! A file is a list of records with blank lines between. A record may start with `#` comments.
//!
//! | first line | then |
//! |---|---|
//! | `table NAME` | its columns, `----`, and its rows as CSV or JSON. A watermark comes last, and is for `ts` |
//! | `statement` | SQL that goes before every later case |
//! | `query NAME [FLAGS]` | SQL, `---- Flink`, and the rows |
//! | `values NAME TABLE` | on each line `expression => value \| value ...`, with a value for each row |
//!
//! `cargo xtask oracle flink` writes `---- Flink` and `=>` and what follows them. Where we differ on purpose,
//! `---- plimsoll: REASON` and our rows follow a query, and `  plimsoll: REASON => values` an expression.
//!
//! | flag | meaning |
//! |---|---|
//! | `ordered` | the order of the rows counts |
//! | `changes` | the rows are the change log, each after its `+I`, `-U`, `+U` or `-D` |
//! | `paced` | Flink reads slowly, so that the two inputs of a join see one table's rows in step |
//! | `batch` | Flink answers in batch mode, since it refuses this in a stream, or departs from the batch answer |
//! | `fails` | a row fails Flink's job, and we must reject one |

use std::fmt::{self, Display};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// The flag, and also the answer, of a job that fails.
pub const FAILS: &str = "fails";

pub type Row = Vec<Option<String>>;

#[derive(Clone)]
pub struct Table {
    pub name: String,
    pub columns: String,
    /// Each with its line ending.
    pub rows: Vec<String>,
}

impl Table {
    pub fn declaration(&self, path: &str) -> String {
        let format =
            if self.rows[0].starts_with('{') { "'json'" } else { "'csv', 'csv.null-literal' = 'NULL'" };
        let options = format!("'connector' = 'filesystem', 'format' = {format}");
        format!("CREATE TABLE {} ({}) WITH ({options}, 'path' = '{path}');\n", self.name, self.columns)
    }
}

pub struct Difference {
    pub reason: String,
    pub answer: String,
}

/// A query, or one expression.
pub struct Question {
    pub sql: String,
    pub flink: Option<String>,
    pub difference: Option<Difference>,
}

pub struct Case {
    file: String,
    /// The words of its first line.
    head: Vec<String>,
    /// Where the rest of it stands in its file, in bytes.
    place: Range<usize>,
    pub tables: Vec<Table>,
    pub statements: String,
    pub questions: Vec<Question>,
}

impl Case {
    pub fn title(&self) -> String {
        format!("{}/{}", self.file, self.head[1])
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.head[2..].iter().any(|word| word == flag)
    }

    pub fn is_of_values(&self) -> bool {
        self.head[0] == "values"
    }

    /// The one query that asks these questions.
    pub fn query(&self, questions: impl Iterator<Item = String>) -> String {
        let list = questions.collect::<Vec<_>>().join(",\n");
        if self.is_of_values() { format!("SELECT\n{list}\nFROM {}", self.head[2]) } else { list }
    }

    /// The result of that query, as the file has it: one answer for each question.
    pub fn answers(&self, rows: &[Row]) -> Vec<String> {
        if self.is_of_values() {
            let column =
                |index: usize| rows.iter().map(|row| shown(&row[index])).collect::<Vec<_>>().join(" | ");
            return (0..rows.first().map_or(0, Vec::len)).map(column).collect();
        }
        let line = |row: &Row| {
            row.iter().map(|cell| cell.as_deref().unwrap_or_default()).collect::<Vec<_>>().join(",")
        };
        let mut lines: Vec<_> = rows.iter().map(line).collect();
        if !self.has_flag("ordered") {
            lines.sort();
        }
        vec![lines.join("\n")]
    }
}

fn shown(value: &Option<String>) -> String {
    match value {
        None => "NULL".into(),
        Some(text) if text.is_empty() || text.trim() != text || text == "NULL" => format!("'{text}'"),
        Some(text) => text.clone(),
    }
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (flink_mark, our_mark, before_answer) = if self.is_of_values() {
            (" =>", "\n  plimsoll:", " ")
        } else {
            ("\n---- Flink", "\n---- plimsoll:", "\n")
        };
        let set_off =
            |answer: &str| if answer.is_empty() { String::new() } else { format!("{before_answer}{answer}") };
        for Question { sql, flink, difference } in &self.questions {
            write!(f, "\n{sql}")?;
            if let Some(answer) = flink {
                write!(f, "{flink_mark}{}", set_off(answer))?;
            }
            if let Some(Difference { reason, answer }) = difference {
                write!(
                    f,
                    "{our_mark} {reason}{}{}",
                    if self.is_of_values() { " =>" } else { "" },
                    set_off(answer)
                )?;
            }
        }
        Ok(())
    }
}

fn question(text: &str, flink_mark: &str, our_mark: &str, after_reason: &str) -> Question {
    let (text, difference) =
        text.split_once(our_mark).map_or((text, None), |(text, ours)| (text, Some(ours)));
    let difference = difference.map(|ours| {
        let (reason, answer) = ours.split_once(after_reason).unwrap_or((ours, ""));
        Difference { reason: reason.into(), answer: answer.into() }
    });
    let (sql, flink) = text.split_once(flink_mark).map_or((text, None), |(sql, flink)| (sql, Some(flink)));
    Question { sql: sql.into(), flink: flink.map(|answer| answer.trim_start().into()), difference }
}

fn expressions(body: &str) -> Vec<Question> {
    let joined = body.replace("\n  plimsoll: ", "\0");
    joined.lines().map(|line| question(line, " =>", "\0", " => ")).collect()
}

pub struct CaseFile {
    path: PathBuf,
    text: String,
    pub cases: Vec<Case>,
}

impl CaseFile {
    pub fn all() -> Result<Vec<Self>> {
        let folder =
            Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("crates/plimsoll/tests/differential");
        let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.sort();
        paths.iter().map(|path| Self::read(path).with_context(|| format!("in {}", path.display()))).collect()
    }

    fn read(path: &Path) -> Result<Self> {
        let (text, file) =
            (fs::read_to_string(path)?, path.file_stem().unwrap_or_default().display().to_string());
        let (mut tables, mut statements, mut cases, mut start) = (Vec::new(), String::new(), Vec::new(), 0);
        for record in text.trim_end().split("\n\n") {
            let end = start + record.len();
            start = end + 2;
            let lines: Vec<_> = record.lines().skip_while(|line| line.starts_with('#')).collect();
            let Some((head, body)) = lines.split_first() else { continue };
            let (head, body): (Vec<_>, _) = (head.split(' ').collect(), body.join("\n"));
            let questions = match head[..] {
                ["table", name] => {
                    let (columns, rows) = body.split_once("\n----\n").context("a table has no rows")?;
                    let rows = rows.lines().map(|row| format!("{row}\n")).collect();
                    tables.retain(|table: &Table| table.name != name);
                    tables.push(Table { name: name.into(), columns: columns.into(), rows });
                    continue;
                }
                ["statement"] => {
                    statements += &format!("{body}\n");
                    continue;
                }
                ["query", _, ..] => vec![question(&body, "\n---- Flink", "\n---- plimsoll: ", "\n")],
                ["values", _, _] => expressions(&body),
                _ => bail!("unknown record `{}`", head.join(" ")),
            };
            cases.push(Case {
                file: file.clone(),
                head: head.into_iter().map(Into::into).collect(),
                place: end - body.len() - 1..end,
                tables: tables.clone(),
                statements: statements.clone(),
                questions,
            });
        }
        Ok(Self { path: path.into(), text, cases })
    }

    pub fn save(&self) -> Result<()> {
        let mut text = self.text.clone();
        self.cases.iter().rev().for_each(|case| text.replace_range(case.place.clone(), &case.to_string()));
        fs::write(&self.path, text).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
