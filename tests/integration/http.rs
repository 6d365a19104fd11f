//! Health checks, metrics and the console's API on the client port.

use klamm::Cluster;
use serde_json::{Value, json};

use crate::support::http::{get, post, send};
use crate::support::{Batch, Client, wait_for, wait_until};

/// The values of a page of the record browser.
fn values(page: &Value) -> Vec<&Value> {
    page["records"].as_array().unwrap().iter().map(|record| &record["value"]).collect()
}

#[test]
fn a_node_that_waits_for_its_cluster_is_healthy_but_not_ready() {
    let mut cluster = Cluster::start(3).unwrap();
    let address = cluster.address(1);
    assert_eq!(get(&address, "/readyz", &[]).status, 200);
    cluster.ids().for_each(|id| cluster.kill(id));

    cluster.spawn(1).unwrap();
    wait_until("the listener", || Client::try_connect(&address).is_ok());
    let statuses = ["/healthz", "/readyz", "/metrics"].map(|path| get(&address, path, &[]).status);
    assert_eq!(statuses, [200, 503, 503]);
    cluster.spawn(2).unwrap();
    wait_until("readiness", || get(&address, "/readyz", &[]).status == 200);
}

#[test]
fn other_sites_are_kept_out() {
    let cluster = Cluster::builder().set("http.allowed.hosts", "kafka.example").start().unwrap();
    let address = cluster.address(1);
    let status =
        |line, headers: &[(&str, &str)]| send(&address, line, headers, r#"{"name":"t"}"#).status;
    for host in ["localhost:1", "[::1]:1", "192.0.2.1", "Kafka.Example:443"] {
        assert_eq!(status("GET /", &[("Host", host)]), 200, "{host}");
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", ""] {
        assert_eq!(status("GET /api/overview", &[("Host", host)]), 403, "{host}");
        assert_eq!(status("GET /healthz", &[("Host", host)]), 200, "{host}");
    }
    let host = ("Host", "localhost:1");
    for origin in ["http://other.example", "http://localhost:2", "null"] {
        assert_eq!(status("POST /api/create", &[host, ("Origin", origin)]), 403, "{origin}");
        assert_eq!(status("GET /metrics", &[host, ("Origin", origin)]), 403, "{origin}");
    }
    assert_eq!(status("POST /api/create", &[host]), 403);
    assert_eq!(status("GET /api/create", &[host]), 404);
    assert_eq!(status("POST /api/create", &[host, ("Origin", "http://localhost:1")]), 200);
    assert!(get(&address, "/", &[]).head.contains("content-security-policy: default-src 'none'"));
}

#[test]
fn http_can_be_turned_off() {
    let cluster = Cluster::builder().set("http.enable", false).start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.send_bytes(b"GET /healthz HTTP/1.1\r\n\r\n");
    assert!(client.is_closed());
}

#[test]
fn any_node_reports_the_whole_cluster() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 3);
    for partition in 0..3 {
        client.leader("t", partition).produce("t", partition, Batch::of(&["a", "b", "c"]));
    }
    let reset = json!({ "group": "a\"b", "topics": ["t"], "to": "1" });
    post(&cluster.address(2), "/api/reset", &[], reset).json();

    for id in cluster.ids() {
        let metrics = get(&cluster.address(id), "/metrics", &[]).body;
        for line in [
            "kafka_brokers 3",
            r#"kafka_topic_partitions{topic="t"} 3"#,
            r#"kafka_topic_partition_current_offset{partition="2",topic="t"} 3"#,
            r#"kafka_topic_partition_in_sync_replica{partition="0",topic="t"} 3"#,
            r#"kafka_consumergroup_lag{consumergroup="a\"b",partition="1",topic="t"} 2"#,
            r#"kafka_consumergroup_lag_sum{consumergroup="a\"b",topic="t"} 6"#,
            r#"klamm_request_duration_seconds_count{api="Produce"} 1"#,
            r#"klamm_request_duration_seconds_bucket{le="+Inf",api="Produce"} 1"#,
            "klamm_scrape_complete 1",
        ] {
            assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
        }
        let own = get(&cluster.address(id), "/metrics?scope=node", &[]).body;
        assert!(own.contains("klamm_disk_usable_bytes{") && !own.contains("kafka_"), "{own}");
    }

    cluster.kill(3);
    let overview = wait_for("the node to be missed", || {
        let overview = get(&cluster.address(1), "/api/overview", &[]).json();
        (overview["topics"][1]["under_replicated"] == 3 && overview["problem"].is_null())
            .then_some(overview)
    });
    assert_eq!(overview["nodes"][2]["state"], "Down");
    assert_eq!(overview["topics"][1]["end"], 9);
    assert_eq!(overview["groups"][0]["lag"], 6);
}

#[test]
fn an_outage_leaves_sums_unknown_and_the_rest_in_sight() {
    let builder = Cluster::builder().nodes(3).set("offsets.topic.num.partitions", 1);
    let mut cluster = builder.start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic_with("t", 3, 1, &[]);
    for partition in 0..3 {
        client.leader("t", partition).produce("t", partition, Batch::of(&["a", "b"]));
    }
    let reset = json!({ "group": "g", "topics": ["t"], "to": "start" });
    post(&cluster.address(1), "/api/reset", &[], reset).json();
    let kept = client.topic("__consumer_offsets").partitions[0].leader_id.0;
    let (address, others) = (cluster.address(kept), [kept % 3 + 1, (kept + 1) % 3 + 1]);
    let lags = |metrics: &str| metrics.matches("\nkafka_consumergroup_lag{").count();

    cluster.stop(others[0]).unwrap();
    let metrics = wait_for("the partition to go offline", || {
        let metrics = get(&address, "/metrics", &[]).body;
        (metrics.contains("\"t\"} -1") && lags(&metrics) == 2).then_some(metrics)
    });
    assert!(metrics.contains("\nklamm_scrape_complete 0") && !metrics.contains("lag_sum{"));
    assert_eq!(get(&address, "/api/group?name=g", &[]).json()["lag"], Value::Null);

    // Nobody can fence this one, so it stays a leader that does not answer.
    cluster.kill(others[1]);
    wait_until("the quorum to be missed", || get(&address, "/readyz", &[]).status == 503);
    let metrics = get(&address, "/metrics", &[]).body;
    assert!(metrics.contains("\nklamm_quorum_reachable 0") && lags(&metrics) == 1, "{metrics}");
}

#[test]
fn an_offline_partition_is_named_and_keeps_its_place() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic_with("t", 1, 1, &[]);
    client.leader("t", 0).produce("t", 0, Batch::of(&["a", "b"]));
    let leader = client.topic("t").partitions[0].leader_id.0;
    let address = cluster.address(leader % 3 + 1);
    let browse = |cursor: &Value, offline: Value| {
        let query = json!({ "topic": "t", "from": "-1", "cursor": cursor });
        wait_for("the page", || {
            let page = post(&address, "/api/browse", &[], query.clone());
            (page.status == 200).then(|| page.json()).filter(|page| page["offline"] == offline)
        })
    };
    let before = browse(&Value::Null, json!([]));
    cluster.stop(leader).unwrap();
    let [resumed, begun] = [&before["cursor"], &Value::Null].map(|at| browse(at, json!([0])));
    assert_eq!([&resumed["cursor"], &begun["cursor"]], [&json!({ "0": 2 }), &json!({ "0": null })]);

    cluster.spawn(leader).unwrap();
    assert!(values(&browse(&resumed["cursor"], json!([]))).is_empty());
    assert_eq!(values(&browse(&begun["cursor"], json!([]))), ["b"]);
}

#[test]
fn a_busy_partition_does_not_fill_the_page() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 3);
    for (partition, count) in [(0, 1000), (1, 1), (2, 1000)] {
        client.produce("t", partition, Batch::of(&vec!["v"; count]));
    }
    let query = json!({ "topic": "t", "from": "start", "follow": true });
    let page = post(&cluster.address(1), "/api/browse", &[], query).json();
    assert_eq!(page["cursor"], json!({ "0": 67, "1": 1, "2": 132 }));
}

#[test]
fn records_are_sent_sought_searched_and_followed() {
    let cluster = Cluster::start(1).unwrap();
    let address = cluster.address(1);
    let topic = json!({ "name": "t", "partitions": 1, "settings": { "retention.ms": "-1" } });
    post(&address, "/api/create", &[], topic.clone()).json();
    assert_eq!(post(&address, "/api/create", &[], topic).status, 400);
    assert_eq!(get(&address, "/api/topic?name=t", &[]).json()["settings"]["retention.ms"], "-1");
    let numbers: Vec<_> = (0..300).map(|number| format!("n{number}")).collect();
    Client::connect(&address).produce("t", 0, Batch::of(&numbers));
    let browse = |query| post(&address, "/api/browse", &[], query).json();

    let first = browse(json!({ "topic": "t", "from": "start" }));
    let second = browse(json!({ "topic": "t", "from": "", "cursor": first["cursor"] }));
    assert_eq!(json!([values(&first), values(&second)].concat()), json!(numbers));
    assert_eq!((&first["done"], &second["done"]), (&json!(false), &json!(true)));
    assert_eq!(values(&browse(json!({ "topic": "t", "from": "-1" }))), ["n299"]);
    assert_eq!(
        values(&browse(json!({ "topic": "t", "from": "start", "search": "N123" }))),
        ["n123"]
    );

    let record =
        json!({ "value": { "base64": "/wA=" }, "headers": [{ "key": "h", "value": "v" }] });
    post(&address, "/api/send", &[], json!({ "topic": "t", "record": record })).json();
    let followed =
        browse(json!({ "topic": "t", "from": "", "cursor": second["cursor"], "follow": true }));
    assert_eq!(values(&followed), [&record["value"]]);
    assert_eq!(followed["records"][0]["headers"], record["headers"]);

    for (path, body) in [
        ("/api/send", json!({ "topic": "missing", "record": {} })),
        ("/api/browse", json!({ "topic": "t", "from": "yesterday" })),
        ("/api/browse", json!({ "topic": "t", "from": "start", "partition": 1 })),
        ("/api/reset", json!([])),
    ] {
        assert_eq!(post(&address, path, &[], body).status, 400, "{path}");
    }
}

#[test]
fn a_huge_record_is_listed_without_its_content() {
    let cluster = Cluster::builder().set("message.max.bytes", 8 << 20).start().unwrap();
    let address = cluster.address(1);
    let mut client = Client::connect(&address);
    client.create_topic("t", 1);
    client.produce("t", 0, Batch::of(&["x".repeat(5 << 20), "small".to_owned()]));
    let page = post(&address, "/api/browse", &[], json!({ "topic": "t", "from": "start" })).json();
    assert_eq!(values(&page), [&Value::Null, &json!("small")]);
    assert_eq!(page["records"][0]["too_large"], true);
}
