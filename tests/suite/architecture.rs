//! Promises about the source tree itself.

use std::{fs, path::Path};

/// The lines of code under `folder`, comments aside, that contain one of `words`.
fn mentions(folder: &Path, words: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(mentions(&path, words));
            continue;
        }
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
    ];
    for (layer, forbidden) in layers {
        assert_eq!(mentions(&source.join(layer), &forbidden), [""; 0]);
    }
    assert!(
        !mentions(&source.join("sync"), &effects).is_empty(),
        "the search finds nothing at all"
    );
}

#[test]
fn the_readme_shows_the_quickstart_as_it_is() {
    assert!(include_str!("../../README.md").contains(include_str!("../../examples/quickstart.rs")));
}
