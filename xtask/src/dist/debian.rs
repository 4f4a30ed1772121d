//! Makes a Debian package of the installed tree.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::VERSION;
use super::tree::{copy, open_to_all, write};
use crate::{process, workspace};

/// Moves `prefix` into a package in `out`, and returns the package's name.
pub fn build(prefix: &Path, scratch: &Path, out: &Path, epoch: &str) -> Result<String> {
    let root = scratch.join("package");
    fs::create_dir_all(root.join("DEBIAN"))?;
    fs::rename(prefix, root.join("usr"))?;
    // Debian's zsh looks here, and only under `/usr/local` for `site-functions`.
    fs::rename(root.join("usr/share/zsh/site-functions"), root.join("usr/share/zsh/vendor-completions"))?;
    fs::create_dir_all(root.join("etc/plimsoll"))?;

    let architecture = process::output(Command::new("dpkg").arg("--print-architecture"))?;
    let architecture = architecture.trim();
    let usage = process::output(Command::new("du").args(["--apparent-size", "-sk"]).arg(&root))?;
    let control = format!(
        "Package: plimsoll\n\
         Version: {VERSION}\n\
         Architecture: {architecture}\n\
         Maintainer: The plimsoll maintainers\n\
         Installed-Size: {}\n\
         Depends: {}\n\
         Recommends: ca-certificates\n\
         Section: database\n\
         Priority: optional\n\
         Description: stream processor that sets its own watermark and parallelism\n \
         plimsoll runs Flink SQL on files, Kafka and MQTT, and gives results in\n \
         event-time order with the shortest wait. The same job runs on Apache Flink.\n",
        usage.split_whitespace().next().context("du printed nothing")?,
        libraries_needed(&root.join("usr/bin/plimsoll"), scratch)?,
    );
    write(&root.join("DEBIAN/control"), &control)?;
    for script in ["postinst", "prerm"] {
        copy(&workspace::root().join("packaging").join(script), &root.join("DEBIAN").join(script))?;
    }
    open_to_all(&root)?;

    let name = format!("plimsoll_{VERSION}_{architecture}.deb");
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).args([&root, &out.join(&name)]);
    process::output(build.env("SOURCE_DATE_EPOCH", epoch))?;
    Ok(name)
}

fn libraries_needed(binary: &Path, scratch: &Path) -> Result<String> {
    // dpkg-shlibdeps runs only in what looks like a source package.
    write(&scratch.join("debian/control"), "")?;
    let mut find = Command::new("dpkg-shlibdeps");
    let found = process::output(find.args(["-O", "--warnings=0"]).arg(binary).current_dir(scratch))?;
    let found = found.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps found no library")?;
    // It goes by symbols, and so misses the C library that packed relocations need.
    let versions = process::output(Command::new("readelf").args(["--version-info", "--wide"]).arg(binary))?;
    let for_relocations = if versions.contains("GLIBC_ABI_DT_RELR") { ", libc6 (>= 2.36)" } else { "" };
    Ok(format!("{found}{for_relocations}"))
}
