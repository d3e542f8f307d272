//! For each kind, what is wished and what others do.

use serde_json::{Value, json};

pub struct Kind {
    /// What every desired object has.
    pub base: Value,
    /// Merge patches, of which a desired object has some.
    pub options: Vec<Value>,
    /// Merge patches by others, to fields that are wished and to fields that are not.
    pub edits: Vec<Value>,
}

fn kind(base: Value, options: Value, edits: Value) -> Kind {
    let with = |own: Value, common: Value| {
        [own, common].iter().flat_map(|it| it.as_array().unwrap().clone()).collect()
    };
    let label = |key: &str, value: Value| json!({"metadata": {"labels": {key: value}}});
    let common_edits = json!([
        label("ours", json!("edited")),
        label("ours", json!(null)),
        label("theirs", json!("1"))
    ]);
    let common_options = json!([label("ours", json!("1")), label("ours", json!("2"))]);
    Kind { base, options: with(options, common_options), edits: with(edits, common_edits) }
}

pub fn config_map() -> Kind {
    kind(
        json!({"data": {"a": "1"}}),
        json!([{"data": {"a": "2"}}, {"data": {"b": ""}}, {"binaryData": {"c": "AA=="}}]),
        json!([{"data": {"a": "x"}}, {"data": {"b": "x"}}, {"data": {"z": "x"}}, {"data": null}]),
    )
}

pub fn secret() -> Kind {
    kind(
        json!({"data": {"a": "MQ=="}}),
        json!([{"data": {"a": "Mg=="}}, {"data": {"b": "MQ=="}}]),
        json!([{"stringData": {"a": "x"}}, {"data": {"b": "eA=="}}, {"data": {"z": "eA=="}}, {"data": null}]),
    )
}

pub fn service() -> Kind {
    let ports =
        |target: u16| json!({"spec": {"ports": [{"name": "a", "port": 80, "targetPort": target}]}});
    let more = json!({"spec": {"ports": [{"name": "z", "port": 99}, {"name": "a", "port": 80}]}});
    kind(
        json!({"spec": {"ports": [{"name": "a", "port": 80}]}}),
        json!([ports(1), ports(2), {"spec": {"selector": {"a": "1"}}}, {"spec": {"publishNotReadyAddresses": false}}]),
        json!([ports(3), more, {"spec": {"selector": {"z": "1"}}}, {"spec": {"publishNotReadyAddresses": true}}]),
    )
}

/// `within` puts a pod's template where the kind has it.
fn workload(mut base: Value, within: fn(Value) -> Value) -> Kind {
    let app = |mut container: Value| {
        json_patch::merge(&mut container, &json!({"name": "app", "image": "app"}));
        container
    };
    let containers = |list: Value| within(json!({"spec": {"containers": list}}));
    let env = |names: [&str; 2]| {
        containers(json!([app(json!({"env": names.map(|it| json!({"name": it, "value": it}))}))]))
    };
    let cpu =
        |amount: &str| containers(json!([app(json!({"resources": {"limits": {"cpu": amount}}}))]));
    let node = |key: &str| within(json!({"spec": {"nodeSelector": {key: "1"}}}));
    json_patch::merge(
        &mut base,
        &within(
            json!({"metadata": {"labels": {"a": "1"}}, "spec": {"containers": [app(json!({}))]}}),
        ),
    );
    let sidecar =
        containers(json!([{"name": "sidecar", "image": "s"}, {"name": "app", "image": "other"}]));
    kind(
        base,
        json!([env(["A", "B"]), env(["B", "A"]), cpu("0.5"), cpu("2000m"), node("a")]),
        json!([env(["B", "A"]), env(["Z", "A"]), cpu("3"), node("z"), sidecar]),
    )
}

pub fn controller(mut spec: Value) -> Kind {
    spec["selector"] = json!({"matchLabels": {"a": "1"}});
    workload(json!({"spec": spec}), |template| json!({"spec": {"template": template}}))
}

pub fn cron_job() -> Kind {
    let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never"}}}});
    workload(
        json!({"spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": job}}),
        |template| json!({"spec": {"jobTemplate": {"spec": {"template": template}}}}),
    )
}

pub fn pod_pool() -> Kind {
    workload(
        json!({"spec": {"replicas": 0, "selector": "a=1"}}),
        |template| json!({"spec": {"template": template}}),
    )
}

pub fn pod() -> Kind {
    let image = |image: &str| json!({"spec": {"containers": [{"name": "app", "image": image}]}});
    kind(image("1"), json!([image("2"), image("3")]), json!([image("x")]))
}

pub fn budget() -> Kind {
    let selector = |key: &str| json!({"spec": {"selector": {"matchLabels": {key: "1"}}}});
    kind(
        json!({"spec": {"minAvailable": 1, "selector": {}}}),
        json!([{"spec": {"minAvailable": "50%"}}, selector("a")]),
        json!([{"spec": {"minAvailable": 0}}, selector("z"), {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}]),
    )
}

pub fn role() -> Kind {
    let rules = |verbs: Value| json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]});
    kind(
        json!({}),
        json!([rules(json!(["get"])), {"rules": []}]),
        json!([rules(json!(["get", "list"])), {"rules": null}]),
    )
}

pub fn network_policy() -> Kind {
    kind(
        json!({"spec": {"podSelector": {}}}),
        json!([{"spec": {"ingress": [{"ports": [{"port": 80}]}]}}, {"spec": {"policyTypes": ["Egress"]}}]),
        json!([{"spec": {"ingress": [{}]}}, {"spec": {"podSelector": {"matchLabels": {"z": "1"}}}}]),
    )
}

pub fn autoscaler() -> Kind {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"});
    kind(
        json!({"spec": {"maxReplicas": 5, "scaleTargetRef": target}}),
        json!([{"spec": {"minReplicas": 2}}, {"spec": {"behavior": {"scaleUp": {"selectPolicy": "Min"}}}}]),
        json!([{"spec": {"minReplicas": 3}}, {"spec": {"maxReplicas": 9}}, {"spec": {"behavior": null}}]),
    )
}
