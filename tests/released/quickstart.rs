use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use podindex::{Index, Owner, Scope};
use serde_json::{from_value, json};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let web: ReplicaSet =
        from_value(json!({"metadata": {"namespace": "shop", "name": "web", "uid": "1"}}))?;
    let controller = json!([{
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true
    }]);

    let pods = Index::<Pod>::new();
    let mut writer = pods.writer(Scope::All)?;
    for metadata in [
        json!({"namespace": "shop", "name": "web-1", "ownerReferences": controller}),
        json!({"namespace": "shop", "name": "stray", "labels": {"app": "web"}}),
        json!({"namespace": "blog", "name": "elsewhere", "labels": {"app": "web"}}),
    ] {
        writer.apply(from_value::<Pod>(json!({"metadata": metadata}))?)?;
    }

    // One consistent read, and no scan: what `web` owns, and the orphans it could adopt.
    let found = pods.candidates(&Owner::of(&web, &())?, &"app=web".parse()?);
    let names: Vec<_> = found.iter().flat_map(|pod| &pod.metadata.name).collect();
    assert_eq!(names, ["web-1", "stray"]);
    println!("web owns {} pod and could adopt {}", found.owned.len(), found.orphans.len());
    Ok(())
}
