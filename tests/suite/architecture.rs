//! Promises about the source tree itself.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use syn::{UseName, UseRename, UseTree};

/// `path` itself, or the files under it.
fn files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect()
}

/// The lines of code under `folder`, comments aside, that contain one of `words`.
fn mentions(folder: &Path, words: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for path in files(folder) {
        for line in fs::read_to_string(&path).unwrap().lines() {
            // The standard library's `Arc` and `LazyLock` live in a module of the same name as ours.
            let code = line
                .split("//")
                .next()
                .unwrap()
                .replace("sync::Arc", "")
                .replace("sync::LazyLock", "");
            if words.iter().any(|word| code.contains(word)) {
                found.push(format!("{}: {line}", path.display()));
            }
        }
    }
    found
}

#[test]
fn no_layer_reaches_upwards_and_the_pure_ones_know_no_locks_io_or_clock() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let effects =
        ["Mutex", "RwLock", "::now()", ".elapsed()", "async ", "fs::", "io::", "thread::"];
    let client = ["runtime::", "kube_client", "tokio", "tracing", "feature ="];
    let layers = [
        ("data", [&["rules::", "sync::"][..], &client, &effects].concat()),
        ("data/values", vec!["containers::", "table::", "catalog::", "objects::"]),
        ("rules", [&["sync::"][..], &client, &effects].concat()),
        ("sync", client.to_vec()),
        ("runtime/watch/protocol/machine.rs", [&["tokio", "Client"][..], &effects].concat()),
        ("runtime/track/tracker.rs", [&client[..], &effects].concat()),
    ];
    for (layer, forbidden) in layers {
        assert_eq!(mentions(&source.join(layer), &forbidden), [""; 0]);
    }
    assert!(
        !mentions(&source.join("sync"), &effects).is_empty(),
        "the search finds nothing at all"
    );
}

/// The paths that a file imports, each from the crate's root.
fn imports(source: &Path, file: &Path) -> Vec<Vec<String>> {
    fn flatten(tree: &UseTree, mut path: Vec<String>, found: &mut Vec<Vec<String>>) {
        match tree {
            UseTree::Path(step) => {
                match step.ident.to_string().as_str() {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "self" => {}
                    module => path.push(module.to_owned()),
                }
                flatten(&step.tree, path, found);
            }
            UseTree::Group(group) => {
                group.items.iter().for_each(|it| flatten(it, path.clone(), found))
            }
            UseTree::Name(UseName { ident }) | UseTree::Rename(UseRename { ident, .. }) => {
                path.push(ident.to_string());
                found.push(path);
            }
            UseTree::Glob(_) => found.push(path),
        }
    }
    let module = file.strip_prefix(source).unwrap().with_extension("");
    let module = module.iter().map(|it| it.to_str().unwrap().to_owned()).filter(|it| it != "mod");
    let (module, mut found) = (Vec::from_iter(module), Vec::new());
    for item in syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items {
        if let syn::Item::Use(import) = item
            && let UseTree::Path(first) = &import.tree
            && ["crate", "super", "self"].iter().any(|start| first.ident == start)
        {
            flatten(&import.tree, module.clone(), &mut found);
        }
    }
    found
}

/// The file that defines `path`, through any `mod.rs` that passes it on.
fn home(source: &Path, path: &[String]) -> PathBuf {
    let mut folder = source.to_owned();
    for step in path {
        if folder.join(step).with_extension("rs").is_file() {
            return folder.join(step).with_extension("rs");
        } else if !folder.join(step).is_dir() {
            let passed_on = imports(source, &folder.join("mod.rs"));
            let found = passed_on.iter().find(|it| it.last() == Some(step));
            return found.map_or(folder.join("mod.rs"), |path| home(source, path));
        }
        folder.push(step);
    }
    folder.join("mod.rs")
}

#[test]
fn no_files_of_the_runtime_import_each_other_in_a_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut uses = BTreeMap::new();
    for file in files(&source.join("runtime")) {
        let paths = imports(&source, &file).into_iter().filter(|path| path[0] == "runtime");
        uses.insert(file, Vec::from_iter(paths.map(|path| home(&source, &path))));
    }
    assert!(
        uses[&source.join("runtime/error.rs")]
            .contains(&source.join("runtime/watch/decode/metadata.rs"))
    );

    // Take away each file that uses none of the rest, until only circles and their users are left.
    while let Some((file, _)) =
        uses.iter().find(|(_, used)| used.iter().all(|it| !uses.contains_key(it)))
    {
        uses.remove(&file.clone());
    }
    assert_eq!(Vec::from_iter(uses.into_keys()), [""; 0].map(PathBuf::from));
}

#[test]
fn the_controller_guide_quotes_the_examples_as_they_are() {
    let unindented = |code: &str| Vec::from_iter(code.lines().map(str::trim)).join("\n");
    let examples = unindented(concat!(
        include_str!("../../examples/database/controller.rs"),
        include_str!("../../examples/database/election.rs"),
        include_str!("../../examples/replicas/controller.rs"),
    ));
    let blocks = include_str!("../../docs/guides/controller.md").split("```rs\n").skip(1);
    let quotes = Vec::from_iter(blocks.map(|block| block.split_once("```").unwrap().0));
    assert!(quotes.len() > 10);
    for quote in quotes {
        assert!(examples.contains(&unindented(quote)), "no example has:\n{quote}");
    }
}
