use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use podindex::{Index, Owner};
use serde_json::{from_value, json};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let web: ReplicaSet =
        from_value(json!({"metadata": {"namespace": "shop", "name": "web", "uid": "1"}}))?;
    let pods = Index::from_objects(from_value::<Vec<Pod>>(json!([
        {"metadata": {"namespace": "shop", "name": "web-1", "ownerReferences": [
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true}
        ]}},
        {"metadata": {"namespace": "shop", "name": "stray", "labels": {"app": "web"}}},
        {"metadata": {"namespace": "blog", "name": "elsewhere", "labels": {"app": "web"}}},
    ]))?)?;

    // One consistent read, and no scan: what `web` owns, and the orphans it could adopt.
    let found = pods.candidates(&Owner::of(&web, &())?, &"app=web".parse()?);
    let names: Vec<_> = found.iter().flat_map(|pod| &pod.metadata.name).collect();
    assert_eq!(names, ["web-1", "stray"]);
    println!("web owns {} pod and could adopt {}", found.owned.len(), found.orphans.len());
    Ok(())
}
