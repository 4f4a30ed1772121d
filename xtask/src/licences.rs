//! `cargo xtask licences`: the licences of the crates that go into the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spdx::{Expression, ParseMode};

use crate::{process, workspace};

/// None of these asks more of those who pass plimsoll on than to keep the notices.
const ALLOWED: [&str; 11] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
];
/// Deep enough for the C libraries that some crates carry.
const NOTICE_DEPTH: usize = 3;

struct Crate {
    /// With its version.
    name: String,
    licence: String,
    folder: PathBuf,
}

pub fn check() -> Result<()> {
    let crates = linked_crates()?;
    let refused: Vec<String> = (crates.iter().filter(|linked| !is_allowed(&linked.licence)))
        .map(|linked| format!("{} ({})", linked.name, linked.licence))
        .collect();
    ensure!(refused.is_empty(), "these have no licence that is allowed: {}", refused.join(", "));
    println!("All {} crates have a licence that is allowed.", crates.len());
    Ok(())
}

fn is_allowed(licence: &str) -> bool {
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|expression| {
        expression.evaluate(|term| term.license.id().is_some_and(|id| ALLOWED.contains(&id.name)))
    })
}

/// What must go with the binary: each crate's licence, and each distinct text once.
pub fn notices() -> Result<String> {
    let mut crates = linked_crates()?;
    let charts = workspace::root().join("crates/plimsoll/web/vendor");
    crates.push(Crate { name: "uPlot".into(), licence: "MIT".into(), folder: charts });
    let mut notices =
        "plimsoll is under the MIT licence or Apache-2.0, at your choice. It includes:\n\n".to_owned();
    let mut holders = BTreeMap::<String, BTreeSet<&str>>::new();
    for linked in &crates {
        notices += &format!("  {}: {}\n", linked.name, linked.licence);
        for text in notices_of(&linked.folder)? {
            holders.entry(text).or_default().insert(&linked.name);
        }
    }
    for (text, names) in holders {
        notices += &format!("\n{}\n{}\n\n{text}\n", "=".repeat(80), Vec::from_iter(names).join(", "));
    }
    Ok(notices)
}

/// `COPYING` counts only where it is alone. Beside another licence, it is the one that was not chosen.
fn notices_of(folder: &Path) -> Result<Vec<String>> {
    let (mut texts, copying) = (notices_under(folder, NOTICE_DEPTH)?, folder.join("COPYING"));
    if texts.is_empty() && copying.is_file() {
        texts.push(fs::read_to_string(copying)?.trim_end().into());
    }
    Ok(texts)
}

fn notices_under(folder: &Path, depth: usize) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_uppercase());
        let is_notice = ["LICENSE", "LICENCE", "COPYRIGHT", "NOTICE"].iter().any(|word| name.contains(word));
        if path.is_dir() {
            texts.extend(if depth > 0 { notices_under(&path, depth - 1)? } else { Vec::new() });
        } else if is_notice && !name.ends_with(".RS") {
            texts.push(String::from_utf8_lossy(&fs::read(&path)?).trim_end().into());
        }
    }
    Ok(texts)
}

/// Other people's crates that `plimsoll` needs on this platform, apart from its tests.
fn linked_crates() -> Result<Vec<Crate>> {
    let mut cargo =
        workspace::cargo(&["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]);
    let metadata: Value = serde_json::from_str(&process::output(&mut cargo)?)?;
    let (packages, nodes) = (items(&metadata["packages"]), items(&metadata["resolve"]["nodes"]));
    let plimsoll = packages.iter().find(|package| package["name"] == "plimsoll").context("no plimsoll")?;
    let (mut reached, mut pending) = (BTreeSet::new(), vec![&plimsoll["id"]]);
    while let Some(id) = pending.pop() {
        if reached.insert(id.as_str()) {
            let node = nodes.iter().find(|node| node["id"] == *id).with_context(|| format!("no {id}"))?;
            let is_linked =
                |edge: &&Value| items(&edge["dep_kinds"]).iter().any(|kind| kind["kind"].is_null());
            pending.extend(items(&node["deps"]).iter().filter(is_linked).map(|edge| &edge["pkg"]));
        }
    }
    let described = |package: &Value| {
        let text = |field: &str| package[field].as_str().unwrap_or("none stated");
        Crate {
            name: format!("{} {}", text("name"), text("version")),
            licence: text("license").into(),
            folder: Path::new(text("manifest_path")).with_file_name(""),
        }
    };
    let is_wanted =
        |package: &&Value| reached.contains(&package["id"].as_str()) && !package["source"].is_null();
    Ok(packages.iter().filter(is_wanted).map(described).collect())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_called_copying_is_the_notice_of_a_crate_with_no_other() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["COPYING", "LICENSE"] {
            fs::write(folder.path().join(name), name).unwrap();
            assert_eq!(notices_of(folder.path()).unwrap(), [name]);
        }
    }

    #[test]
    fn a_choice_needs_one_allowed_licence_and_a_conjunction_needs_all() {
        assert!(
            ["MIT/Apache-2.0", "GPL-2.0-only OR MIT", "(MIT OR Apache-2.0) AND Zlib"]
                .into_iter()
                .all(is_allowed)
        );
        assert!(!["GPL-3.0-only", "MIT AND MPL-2.0", "none stated", ""].into_iter().any(is_allowed));
    }
}
