//! Each example's documented commands, as typed, against a real control plane:
//!
//! ```sh
//! tests/tools/control-plane cargo test --all-features --test commands -- --ignored
//! ```
//!
//! Apart from the other live tests, because these programs act on every namespace.

#[path = "live/harness/cluster.rs"]
#[expect(dead_code, reason = "the other live tests use the rest")]
mod cluster;
mod support;

use std::{fs, process::Stdio};

use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{Node, Pod, Secret, Service},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
};

use self::cluster::*;

/// Runs all but the last of an example's commands, and starts that one.
async fn start(example: &str) -> Child {
    let source = fs::read_to_string(format!("examples/{example}/main.rs")).unwrap();
    let block = source.split("//! ```sh\n").nth(1).unwrap().split("//! ```").next().unwrap();
    let commands: Vec<_> = block.lines().map(|line| line.strip_prefix("//! ").unwrap()).collect();
    let (last, earlier) = commands.split_last().unwrap();
    for command in earlier {
        assert!(shell(command).status().await.unwrap().success(), "{command}");
    }
    // For a single command, bash and then cargo each hand their process over, so the kill lands.
    shell(last).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

fn shell(command: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-o", "pipefail", "-c", command]);
    // What cargo sets for a test would make the inner cargo rebuild its dependencies.
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        shell.env_remove(name);
    }
    shell.env_remove("CARGO_MANIFEST_DIR").env_remove("OUT_DIR");
    shell
}

async fn finish(example: &str) -> String {
    let output = start(example).await.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{example}");
    String::from_utf8(output.stdout).unwrap()
}

async fn kubectl_create(cluster: &Cluster, kind: &str, spec: Value) {
    let metadata = json!({"namespace": cluster.namespace, "name": "it"});
    let object =
        json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata, "spec": spec});
    let create = format!("kubectl create -f - <<< '{object}'");
    eventually(async || shell(&create).status().await.unwrap().success()).await;
}

async fn http_get(address: &str, path: &str) -> std::io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut reply).await.map(|_| reply)
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn every_documented_command_works() {
    let cluster = Cluster::new("commands").await;
    // So that no wait below is spent compiling.
    for build in ["--features runtime --examples", "--example webhook"] {
        assert!(shell(&format!("cargo build {build}")).status().await.unwrap().success());
    }

    let _replicas = start("replicas").await;
    let template = json!({"metadata": {"labels": {"app": "pool"}}, "spec": pod_spec()});
    let spec = json!({"replicas": 2, "selector": "app=pool", "template": template});
    kubectl_create(&cluster, "PodPool", spec).await;
    eventually(async || cluster.list::<Pod>().await.len() == 2).await;

    let _maintenance = start("maintenance").await;
    cluster.create::<Deployment>(deployment("web", "web", 1)).await;
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
    kubectl_create(&cluster, "MaintenanceWindow", spec).await;
    eventually(async || json!(cluster.list::<Deployment>().await[0])["spec"]["replicas"] == 0)
        .await;

    let mut database = start("database").await;
    let spec = json!({"replicas": 0, "image": "db", "config": {}, "secret": "it"});
    cluster.create::<Secret>(json!({"metadata": {"name": "it"}})).await;
    kubectl_create(&cluster, "Database", spec).await;
    eventually(async || cluster.list::<Service>().await.len() == 1).await;

    let mut tenant = start("tenant").await;
    kubectl_create(&cluster, "Tenant", json!({"image": "app", "replicas": 0, "tier": "free"}))
        .await;
    let has_home = async || {
        shell("kubectl get job --namespace tenant-it setup-1").status().await.unwrap().success()
    };
    eventually(has_home).await;
    for operator in [&mut database, &mut tenant] {
        let terminate = format!("kill -TERM {}", operator.id().unwrap());
        assert!(shell(&terminate).status().await.unwrap().success());
        assert!(operator.wait().await.unwrap().success());
    }
    let leases = kube::Api::<Lease>::default_namespaced(cluster.client.clone());
    assert_eq!(json!(leases.get("database-operator").await.unwrap())["spec"]["holderIdentity"], "");

    let mut workloads = start("workloads").await;
    let mut lines = BufReader::new(workloads.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().ends_with("\tPodPool/it") {}

    let _monitor = start("monitor").await;
    let readiness = || http_get("127.0.0.1:9464", "/readyz");
    eventually(async || readiness().await.is_ok_and(|reply| reply.contains("200 OK"))).await;

    let _webhook = start("webhook").await;
    eventually(async || TcpStream::connect("127.0.0.1:8443").await.is_ok()).await;
    ["tls.crt", "tls.key"].into_iter().for_each(|file| fs::remove_file(file).unwrap());

    for name in ["one", "two"] {
        create::<Node>(&cluster.all(), json!({"metadata": {"name": name}})).await;
    }
    finish("evictor").await;
    assert!(finish("inspect").await.contains("PodPool/it"));
}
