//! The modules of the engine, and those of the planner, import one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::harness::repository;

fn text_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

fn first_word(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

/// The first of `known` imports the second, which shows that imports are found.
fn assert_no_circle(name: &str, known: [&str; 2]) {
    let source = repository().join("crates").join(name).join("src");
    let paths = fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().path());
    let texts: BTreeMap<String, String> =
        paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), text_under(&path))).collect();
    // A name that the crate exports stands for the module that has it.
    let exports = Vec::from_iter(texts["lib"].split("pub use ").skip(1));
    let module_of = |name| {
        let has_name = |export: &&&str| {
            export.split([':', '{', '}', ',', ';', ' ', '\n']).skip(1).any(|word| word == name)
        };
        if texts.contains_key(name) { name } else { first_word(exports.iter().find(has_name).expect(name)) }
    };
    let mut imports = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (module, text) in &texts {
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let used =
            code.flat_map(|line| line.split("crate::").skip(1)).map(|path| module_of(first_word(path)));
        imports.insert(module, used.filter(|used| used != module).collect());
    }
    assert!(imports[known[0]].contains(known[1]));
    while let Some(leaf) =
        imports.keys().copied().find(|module| imports[module].iter().all(|used| !imports.contains_key(used)))
    {
        imports.remove(leaf);
    }
    assert_eq!(imports, BTreeMap::new());
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    assert_no_circle("plimsoll-engine", ["operators", "store"]);
    assert_no_circle("plimsoll-sql", ["lower", "plan"]);
}
