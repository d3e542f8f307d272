//! Promises about the source tree itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{UseName, UseRename, UseTree};

/// `path` itself, or the Rust files under it.
fn files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return Vec::from_iter((!path.ends_with("table.txt")).then(|| path.to_owned()));
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect()
}

/// The lines of code under `folder`, comments aside, that contain one of `words`.
fn mentions(folder: &Path, words: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for path in files(folder) {
        for line in fs::read_to_string(&path).unwrap().lines() {
            let code = line.split("//").next().unwrap();
            if words.iter().any(|word| code.contains(word)) {
                found.push(format!("{}: {line}", path.display()));
            }
        }
    }
    found
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

#[test]
fn only_the_runtime_knows_a_client_and_the_pure_parts_know_no_locks_io_or_clock() {
    let source = source();
    let effects =
        ["Mutex", "RwLock", "::now()", ".elapsed()", "async ", "fs::", "io::", "thread::"];
    let client = ["runtime::", "kube_client", "tokio", "tracing"];
    let locked = [
        "collections/mod.rs",
        "collections/sharded.rs",
        "health/feeds.rs",
        "health/registry.rs",
        "index/locked.rs",
        "index/reader.rs",
        "index/subscribers.rs",
        "index/subscription.rs",
        "owners/graph.rs",
    ]
    .map(|file| source.join(file));
    for file in files(&source) {
        if file.starts_with(source.join("runtime")) || file == source.join("lib.rs") {
            continue;
        }
        assert_eq!(mentions(&file, &client), [""; 0]);
        let found = mentions(&file, &effects);
        assert_eq!(!found.is_empty(), locked.contains(&file), "{file:?}: {found:?}");
    }
    for pure in
        ["agent/info", "agent/directory/table.rs", "protocol/machine.rs", "requests/tracker.rs"]
    {
        let forbidden = [&["tokio", "Client"][..], &effects].concat();
        assert_eq!(mentions(&source.join("runtime").join(pure), &forbidden), [""; 0]);
    }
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

/// Takes away each part that uses none of the rest, until only circles and their users are left.
fn in_circles(mut uses: BTreeMap<PathBuf, Vec<PathBuf>>) -> Vec<PathBuf> {
    while let Some((part, _)) =
        uses.iter().find(|(_, used)| used.iter().all(|it| !uses.contains_key(it)))
    {
        uses.remove(&part.clone());
    }
    uses.into_keys().collect()
}

#[test]
fn no_folders_import_each_other_in_a_circle() {
    let source = source();
    let feature = |file: &Path| -> PathBuf {
        let path = file.strip_prefix(&source).unwrap();
        path.iter().take(if path.starts_with("runtime") { 2 } else { 1 }).collect()
    };
    let mut uses = BTreeMap::<_, Vec<_>>::new();
    for file in files(&source) {
        let paths = imports(&source, &file).into_iter().filter(|path| path[0] != "support");
        let used = paths.map(|path| feature(&home(&source, &path)));
        uses.entry(feature(&file)).or_default().extend(used.filter(|it| *it != feature(&file)));
    }
    assert!(uses[Path::new("index")].contains(&"claim".into()), "the search finds nothing");
    assert_eq!(in_circles(uses), [""; 0].map(PathBuf::from));
}

#[test]
fn the_controller_guide_quotes_the_examples_as_they_are() {
    let unindented = |code: &str| Vec::from_iter(code.lines().map(str::trim)).join("\n");
    let examples = unindented(concat!(
        include_str!("../../examples/database/controller.rs"),
        include_str!("../../examples/database/main.rs"),
        include_str!("../../examples/replicas/controller.rs"),
        include_str!("../../examples/tenant/controller.rs"),
    ));
    let blocks = include_str!("../../docs/guides/controller.md").split("```rs\n").skip(1);
    let quotes = Vec::from_iter(blocks.map(|block| block.split_once("```").unwrap().0));
    assert!(quotes.len() > 10);
    for quote in quotes {
        assert!(examples.contains(&unindented(quote)), "no example has:\n{quote}");
    }
}

#[test]
fn the_manual_says_what_to_do_about_each_error() {
    let source = syn::parse_file(include_str!("../../src/runtime/error/mod.rs")).unwrap();
    let Some(syn::Item::Enum(error)) =
        source.items.iter().find(|it| matches!(it, syn::Item::Enum(it) if it.ident == "Error"))
    else {
        panic!("there is no Error");
    };
    let rows = include_str!("../../docs/errors.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    let listed = BTreeSet::from_iter(
        rows.flat_map(|cell| cell.split(", ")).map(|it| it.trim_matches('`').to_owned()),
    );
    assert_eq!(listed, error.variants.iter().map(|it| it.ident.to_string()).collect());
}
