use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::code::*;
use super::*;
use crate::support::Batch;
use crate::support::http::{get, post};

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

#[test]
fn everything_but_health_needs_a_login() {
    let cluster = with_plain_logins()
        .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256")
        .set("sasl.scram.bootstrap.users", "sam=sam:secret")
        .start()
        .unwrap();
    let address = cluster.address(1);
    assert_eq!(["/healthz", "/readyz"].map(|path| get(&address, path, &[]).status), [200, 200]);
    for path in ["/", "/main.js", "/metrics", "/api/overview"] {
        let page = get(&address, path, &[]);
        assert!(page.status == 401 && page.head.contains("www-authenticate: basic"), "{path}");
    }
    for wrong in [basic("ann", "guess"), basic("sam", "guess"), basic("", ""), "Basic !".into()] {
        assert_eq!(get(&address, "/metrics", &[("Authorization", &wrong)]).status, 401);
    }
    for (user, password) in [("ann", "ann-secret"), ("sam", "sam:secret")] {
        let overview = get(&address, "/api/overview", &[("Authorization", &basic(user, password))]);
        assert_eq!(overview.json()["user"], user);
    }
}

#[test]
fn acls_apply_on_every_node_that_a_page_draws_on() {
    let cluster = with_acls().nodes(3).start().unwrap();
    let mut admin = Client::logged_in(cluster.address(1), "admin");
    for topic in ["open", "listed", "hidden"] {
        admin.create_topic(topic, 1);
        let leader = admin.topic(topic).partitions[0].leader_id.0;
        Client::logged_in(cluster.address(leader), "admin").produce(topic, 0, Batch::of(&["v"]));
    }
    admin.set_acls([acl(ALLOW, READ, TOPIC, "open"), acl(ALLOW, DESCRIBE, TOPIC, "listed")]);

    let login = basic("ann", "ann-secret");
    let ann = [("Authorization", &*login)];
    for address in cluster.ids().map(|id| cluster.address(id)) {
        let browse =
            |topic| post(&address, "/api/browse", &ann, json!({ "topic": topic, "from": "0" }));
        assert_eq!(browse("open").json()["records"][0]["value"], "v");
        assert_eq!([browse("listed").status, browse("hidden").status], [403, 403]);
        for (path, body) in [
            ("/api/send", json!({ "topic": "open", "record": {} })),
            ("/api/create", json!({ "name": "new" })),
            ("/api/reset", json!({ "group": "g", "topics": ["open"], "to": "end" })),
        ] {
            assert_eq!(post(&address, path, &ann, body).status, 403, "{path}");
        }
        for path in ["/metrics", "/api/overview"] {
            let page = get(&address, path, &ann).body;
            assert!(page.contains("listed") && !page.contains("hidden"), "{page}");
            assert!(!page.contains("klamm_disk"), "{page}");
        }
    }
}

#[test]
fn only_a_super_user_may_act_for_another_user() {
    let cluster = with_acls().set("allow.everyone.if.no.acl.found", "true").start().unwrap();
    let answers = |user| {
        let mut client = Client::logged_in(cluster.address(1), user);
        let request = client.frame(&kafka_protocol::messages::ApiVersionsRequest::default(), 0);
        client.send_bytes(&on_behalf_of("admin", &request));
        !client.is_closed()
    };
    assert_eq!((answers("admin"), answers("ann")), (true, false), "while no ACL names the cluster");
    for operation in [CLUSTER_ACTION, ALL] {
        let grant = acl(ALLOW, operation, CLUSTER, "kafka-cluster");
        Client::logged_in(cluster.address(1), "admin").set_acls([grant]);
        assert!(!answers("ann"), "with operation {operation} on the cluster");
    }
}
