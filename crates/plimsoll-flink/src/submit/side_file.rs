//! A log of rows set aside. It is made on first use, never takes another run's file, and rolls by size.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::files::cannot;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct SideFile {
    pub rows: u64,
    pub files: Vec<PathBuf>,
    last_file_bytes: u64,
}

impl SideFile {
    pub(super) fn append(&mut self, lines: &[&str], wanted: &Path, roll_bytes: u64) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let text = lines.join("\n") + "\n";
        let written = self.open(wanted, roll_bytes).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.sync_data()
        });
        written.map_err(cannot("write", self.files.last().map_or(wanted, PathBuf::as_path)))?;
        self.rows += lines.len() as u64;
        self.last_file_bytes += text.len() as u64;
        Ok(())
    }

    fn open(&mut self, wanted: &Path, roll_bytes: u64) -> io::Result<File> {
        let is_intact = |path: &&PathBuf| path.metadata().is_ok_and(|now| now.len() >= self.last_file_bytes);
        if let Some(path) = self.files.last().filter(is_intact).filter(|_| self.last_file_bytes < roll_bytes)
        {
            let file = File::options().append(true).open(path)?;
            // What a crash left beyond this is about to be written again.
            return file.set_len(self.last_file_bytes).map(|()| file);
        }
        let mut number = 0;
        loop {
            let path = std::path::absolute(match wanted.extension() {
                _ if number == 0 => wanted.into(),
                Some(extension) => wanted.with_extension(format!("{number}.{}", extension.display())),
                None => wanted.with_extension(number.to_string()),
            })?;
            match File::create_new(&path) {
                Err(taken) if taken.kind() == ErrorKind::AlreadyExists => number += 1,
                made => {
                    let file = made?;
                    self.files.push(path);
                    self.last_file_bytes = 0;
                    return Ok(file);
                }
            }
        }
    }
}
