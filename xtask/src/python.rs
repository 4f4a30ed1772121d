//! A virtual environment with the Python packages that are pinned in `requirements.txt`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{process, workspace};

/// Returns its interpreter.
pub fn install() -> Result<PathBuf> {
    install_from("requirements.txt")
}

/// The same, with the packages of another list beside that one.
pub fn install_from(list: &str) -> Result<PathBuf> {
    let venv = workspace::root().join("target/venv");
    if !venv.join("bin/pip").exists() {
        process::output(Command::new("python3").args(["-m", "venv"]).arg(&venv))
            .context("this needs Python with its venv module (python3-venv on Debian)")?;
    }
    let python = venv.join("bin/python");
    process::output(
        Command::new(&python)
            .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"])
            .arg(workspace::root().join("xtask").join(list)),
    )
    .context("cannot install the Python packages")?;
    Ok(python)
}
