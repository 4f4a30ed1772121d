//! The arguments that say what a job is: its files, its SQL and its parameters.

use std::path::{Path, PathBuf};

use clap::Args;
use plimsoll::internal::JobText;

use crate::failure::Failure;

#[derive(Args)]
pub struct JobArgs {
    /// The job's files, read in this order. Paths in each are relative to it
    #[arg(value_name = "JOB.sql", required_unless_present = "execute")]
    pub files: Vec<PathBuf>,
    /// SQL to run after that of the files
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    execute: Vec<String>,
    #[command(flatten)]
    parameters: Parameters,
}

#[derive(Args)]
pub struct Parameters {
    /// The value of :NAME in a query, and of ${NAME} in an option. It is never read as SQL
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_parameter)]
    param: Vec<(String, String)>,
}

fn parse_parameter(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

impl Parameters {
    pub fn text_of(&self, files: &[PathBuf]) -> Result<JobText, Failure> {
        let mut text = JobText::default();
        text.parameters.extend(self.param.iter().cloned());
        files.iter().try_for_each(|file| text.add_file(file))?;
        Ok(text)
    }
}

impl JobArgs {
    pub fn text(&self) -> Result<JobText, Failure> {
        let mut text = self.parameters.text_of(&self.files)?;
        self.execute.iter().for_each(|sql| text.add("-e", sql));
        Ok(text)
    }

    /// What the job and its side files are named after.
    pub fn last_file(&self) -> &Path {
        self.files.last().map_or(Path::new("job"), PathBuf::as_path)
    }

    /// A job on Flink is read again from its file whenever it is moved.
    pub fn only_file(&self) -> Result<&PathBuf, Failure> {
        match (&self.files[..], &self.execute[..], &self.parameters.param[..]) {
            ([file], [], []) => Ok(file),
            _ => Err(Failure::Usage("with --flink, a job is one file, without -e and --param".into())),
        }
    }
}
