//! Dumps as people save and type them.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{answer, recorded::path};

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: p
  namespace: a
  labels: {app: web}
";

fn run_on(verb: &str, bytes: impl AsRef<[u8]>, flags: &[&str]) -> Result<Value> {
    let mut file = NamedTempFile::new()?;
    file.write_all(bytes.as_ref())?;
    answer(&[&[verb, file.path().to_str().unwrap()], flags].concat())
}

fn select(bytes: impl AsRef<[u8]>) -> Result<Value> {
    run_on("select", bytes, &["--selector=app=web"])
}

#[test]
fn every_wrapping_and_encoding_gives_the_same_pods() {
    let pod: Value = serde_saphyr::from_str(POD).unwrap();
    let bare = json!({"metadata": pod["metadata"]});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [pod]});
    let texts = [
        POD.to_owned(),
        format!(
            "# saved\n---\n{POD}---\n---\napiVersion: x/v1\nkind: Pod\nmetadata: {{name: q}}\n"
        ),
        POD.replace("app: web", "app: web, version: 1.10, canary: no"),
        pod.to_string(),
        format!("{pod}\n{pod}\n"),
        json!([pod]).to_string(),
        json!({"metadata": pod["metadata"], "spec": {"containers": []}}).to_string(),
        pod.to_string().replace("labels", "annotations\":{\"log\":\"\u{7f}\u{9b}\"},\"labels"),
        pod.to_string().replace(r#""labels""#, r#""annotations":{"a":"\ud83d\ude00\/"},"labels""#),
        format!("{list:#}").replace("  ", "\t"),
        json!({"apiVersion": "v1", "kind": "PodList", "items": [bare]}).to_string(),
    ];
    for text in texts {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
        let forms: [Vec<u8>; 4] = [
            text.clone().into(),
            windows.clone().into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for bytes in forms {
            assert_eq!(select(bytes).unwrap(), json!(["a/p"]), "{text}");
        }
    }
}

#[test]
fn an_empty_list_has_no_pods() {
    assert_eq!(select("apiVersion: v1\nkind: List\nitems: []\n").unwrap(), json!([]));
}

#[test]
fn a_bad_file_gets_its_position_and_cause() {
    let cases = [
        (String::new(), "the file is empty"),
        ("{\"kind\": \"Pod\",\n\"metadata\": [}".to_owned(), "line 2"),
        ("NAME   READY\nweb-1  1/1\n".to_owned(), "line 1"),
        (
            "apiVersion: v1\nitems: []\n".to_owned(),
            "document 1: the object has no apiVersion or no kind",
        ),
        (
            format!("{POD}---\n{}", POD.replace("name: p", "uid: u")),
            "document 2: the Pod has no metadata.name",
        ),
        (format!("{POD}spec: {{priority: high}}\n"), "(Pod p): spec.priority: invalid type"),
        ("apiVersion: v1\nkind: List\nitems: [{}]".to_owned(), "items[0]: the object has no"),
        (POD.replace("kind: ", "kind:\u{a0}"), "line 2 has a non-breaking space"),
        (format!("```yaml\n{POD}```\n"), "line 1 is a Markdown fence"),
        (format!("$ kubectl get pods -o yaml\n{POD}"), "line 1 is a typed command"),
        (
            "me@host:~$ kubectl get po -o json\n{\"items\": []}".to_owned(),
            "line 1 is a typed command",
        ),
        (format!("{POD}  annotations:\n    note:\n"), "a key has no value at line"),
        ("// saved\n{}".to_owned(), "line 1 is a // comment"),
        (POD.replace("  ", "\t"), "tab"),
        (
            "{\"items\": []}\n==== START logs for container a of pod b/c ====\n".to_owned(),
            "kubectl cluster-info dump",
        ),
        (POD.repeat(2), "line 7 starts another document, and the --- before it is missing"),
    ];
    for (text, message) in cases {
        let error = format!("{:#}", select(text).unwrap_err());
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn volumes_lists_what_blocks_before_marking() {
    let pod = format!("{POD}spec: {{containers: [], volumes: [{{name: v, emptyDir: {{}}}}]}}\n");
    let key = podindex::annotations::SAFE_TO_EVICT_LOCAL_VOLUMES;
    let patch = json!([
        {"op": "test", "path": "/metadata/annotations", "value": null},
        {"op": "add", "path": "/metadata/annotations", "value": {key: "v"}},
    ]);
    assert_eq!(
        run_on("volumes", pod, &["--mark", "v"]).unwrap(),
        json!({"a/p": {"blocking": ["v"], "patch": patch}})
    );
}

#[test]
fn an_owner_that_is_not_in_the_file_ends_the_chain() {
    let owner = "{apiVersion: v1, kind: K, name: gone, uid: u, controller: true}";
    let pod = format!("{POD}  ownerReferences: [{owner}]\n");
    assert_eq!(run_on("owners", pod, &[]).unwrap(), json!({"a/p": ["K/gone"]}));
}

#[test]
fn dumps_from_the_field_are_read_or_explained() {
    let pods = |file| answer(&["select", &path("field", file), "--selector="]);
    for file in ["pod-without-kind.json", "pod-array.json"] {
        assert_eq!(pods(file).unwrap(), json!(["shop/web-1"]), "{file}");
    }
    assert!(
        format!("{:#}", pods("two-lists.yaml").unwrap_err()).contains("--- before it is missing")
    );
}

fn plan(policy: impl AsRef<[u8]>) -> Result<Value> {
    let mut file = NamedTempFile::new()?;
    file.write_all(policy.as_ref())?;
    let cluster = path("restarts", "cluster.json");
    answer(&["restarts", &cluster, "--policy", file.path().to_str().unwrap()])
}

#[test]
fn a_policy_gives_the_same_plan_however_it_is_kept() {
    let bare = std::fs::read_to_string(path("restarts", "node-limit.yaml")).unwrap();
    let data = json!({"notes": "other: text", "policy.yaml": bare});
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data});
    let expected = plan(&bare).unwrap();
    assert_ne!(expected, json!({}));
    for text in [
        config_map.to_string(),
        json!({"apiVersion": "v1", "kind": "List", "items": [config_map]}).to_string(),
        format!("---\n{POD}---\n{config_map}\n"),
        format!("{POD}---\n{bare}"),
    ] {
        assert_eq!(plan(&text).unwrap(), expected, "{text}");
    }
    let twice = format!("{bare}\n---\n{config_map}\n");
    assert!(format!("{:#}", plan(twice).unwrap_err()).contains("found 2"));
}

#[test]
fn policies_from_the_field_are_read_or_explained() {
    let plan = |file| plan(std::fs::read(path("field", file)).unwrap());
    for file in ["policy-node-fit-flags.yaml", "policy-node-fit-lists.yaml", "configmap.yaml"] {
        assert!(plan(file).unwrap().is_object(), "{file}");
    }
    assert_eq!(plan("policy-other-plugin.yaml").unwrap(), json!({}));
    assert!(format!("{:#}", plan("values.yaml").unwrap_err()).contains("helm template"));
}

#[test]
fn helm_values_get_the_same_advice_wherever_they_are_nested() {
    let path = std::env::temp_dir().join(format!("podindex-values-{}.yaml", std::process::id()));
    for text in [
        "deschedulerPolicy: {profiles: []}",
        "kind: HelmRelease\nspec: {values: {deschedulerPolicy: {}}}\n---\nkind: HelmRepository",
        "kind: Application\nspec:\n  sources:\n  - helm:\n      values: |\n        deschedulerPolicy: {}",
    ] {
        std::fs::write(&path, text).unwrap();
        let error = format!("{:#}", crate::policy::read(&path).unwrap_err());
        assert!(error.contains("these are Helm values"), "{error}");
    }
    std::fs::remove_file(path).unwrap();
}

fn notes(verb: &str, dump: &Value, flags: &[&str]) -> (Value, String) {
    let file = NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, dump).unwrap();
    let args = [&["inspect", verb, file.path().to_str().unwrap()], flags].concat();
    let (_, answer) = crate::run(&clap::Parser::parse_from(args)).unwrap();
    (answer.json, answer.notes.join("\n"))
}

#[test]
fn an_item_whose_type_is_nearly_right_is_named() {
    let noted = |api_version: &str, kind: &str| {
        let item = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "p"}});
        notes("select", &item, &["--selector="]).1.contains(" p) is left out")
    };
    assert!(noted("v1", "POD") && noted("v1", " Pod ") && noted("v1", "ReplicaSet"));
    assert!(noted("v1", "Pods") && noted("policy/v1", "PodDisruptionBudgets") && noted("v1", ""));
    assert!(!noted("v1", "Pod") && !noted("v1", "Service") && !noted("example.com/v1", "Pod"));
}

#[test]
fn a_kind_of_controller_that_the_dump_lacks_is_named() {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "ownerReferences": [owner]}});
    let set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "r"}});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {"name": "all"}, "items": [pod, set]});
    let notes = notes("drain", &list, &[]).1;
    assert!(notes.contains("has no Job") && !notes.contains("has no StatefulSet"), "{notes}");
}

#[test]
fn a_dump_of_only_pods_is_read_and_the_assumptions_are_stated() {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r", "controller": true});
    let pod = json!({
        "metadata": {"namespace": "a", "name": "p", "uid": "p", "ownerReferences": [owner]},
        "spec": {"nodeName": "n", "containers": []},
        "status": {"containerStatuses": [{"restartCount": 1000}]},
    });
    let (verdicts, said) = notes("drain", &pod, &[]);
    assert_eq!(verdicts, json!({"a/p": "Move"}));
    assert!(said.contains("no PodDisruptionBudget") && said.contains("no workloads"), "{said}");

    let (evicted, said) =
        notes("restarts", &pod, &["--policy", &path("restarts", "threshold.yaml")]);
    assert_eq!(evicted, json!({"n": ["a/p"]}));
    assert!(said.contains("no nodes"), "{said}");
    let (evicted, said) =
        notes("restarts", &pod, &["--policy", &path("placement", "node-fit.yaml")]);
    assert!(evicted == json!({}) && said.contains("reads Node objects"), "{said}");
}

#[test]
fn a_misspelt_limit_evicts_nothing() {
    let policy = std::fs::read_to_string(path("restarts", "node-limit.yaml")).unwrap();
    assert_eq!(plan(policy.replace("PerNode", "PerNod")).unwrap(), json!({}));
}
