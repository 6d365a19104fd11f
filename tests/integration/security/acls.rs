use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    DescribeAclsRequest, DescribeQuorumRequest, DescribeTopicPartitionsRequest,
    FindCoordinatorRequest, InitProducerIdRequest, ListGroupsRequest, ListTransactionsRequest,
    MetadataRequest, OffsetCommitRequest,
};

use super::code::*;
use super::*;
use crate::support::{Batch, group_id, topic_name, versions, wait_until};

pub fn filter(pattern_type: i8, name: Option<&str>) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(name.map(text))
        .with_pattern_type_filter(pattern_type)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub fn describe(pattern_type: i8, name: Option<&str>) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(name.map(text))
        .with_pattern_type_filter(pattern_type)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

fn prefixed(permission: i8, operation: i8, prefix: &str) -> AclCreation {
    acl(permission, operation, TOPIC, prefix).with_resource_pattern_type(PREFIXED)
}

#[test]
fn filters_select_by_name_or_by_what_governs_a_name() {
    let cluster = with_acls().start().unwrap();
    let mut admin = Client::logged_in(cluster.address(1), "admin");
    for version in versions::<DescribeAclsRequest>() {
        let literal = ["*", "pay", "payments"].map(|name| acl(ALLOW, READ, TOPIC, name));
        let acls = [&literal[..], &literal[..1], &[prefixed(DENY, ALL, "pay")]].concat();
        admin.call(&CreateAclsRequest::default().with_creations(acls), version);
        let mut names = |pattern_type, name| {
            let found = admin.call(&describe(pattern_type, name), version).resources;
            assert!(found.iter().all(|resource| resource.acls.len() == 1));
            found.iter().map(|resource| &*resource.resource_name).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names(ANY, None), "* pay payments pay");
        assert_eq!(names(ANY, Some("pay")), "pay pay");
        assert_eq!(names(LITERAL, Some("payments")), "payments");
        assert_eq!(names(PREFIXED, None), "pay");
        assert_eq!(names(MATCH, Some("payments")), "* payments pay");

        let grants = filter(MATCH, Some("payments")).with_permission_type(ALLOW);
        let request = DeleteAclsRequest::default().with_filters(vec![grants, filter(0, None)]);
        let results = admin.call(&request, version).filter_results;
        assert_eq!((results[0].matching_acls.len(), results[1].error_code), (2, 42));
        assert_eq!(admin.call(&describe(ANY, None), version).resources.len(), 2);
    }
}

#[test]
fn each_invalid_acl_fails_alone() {
    let cluster = with_acls().start().unwrap();
    let valid = || acl(ALLOW, READ, TOPIC, "t");
    let creations = vec![
        valid(),
        acl(ALLOW, READ, TOPIC, ""),
        acl(ALLOW, ANY, TOPIC, "t"),
        acl(ALLOW, ALTER, CLUSTER, "mine"),
        valid().with_resource_pattern_type(MATCH),
        valid().with_principal(text("ann")),
        valid().with_host(text("10.0.0.0/40")),
    ];
    let mut admin = Client::logged_in(cluster.address(1), "admin");
    let results = admin.call(&CreateAclsRequest::default().with_creations(creations), 3).results;
    assert_eq!(Vec::from_iter(results.iter().map(|r| r.error_code)), [0, 42, 42, 42, 42, 42, 42]);
}

#[test]
fn without_an_authorizer_acls_are_refused_not_stored() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    let request = CreateAclsRequest::default().with_creations(vec![acl(DENY, ALL, TOPIC, "t")]);
    assert_eq!(client.call(&request, 3).results[0].error_code, 54);
    assert_eq!(client.call(&describe(ANY, None), 3).error_code, 54);
}

#[test]
fn acls_hold_on_every_node_and_after_a_restart() {
    let mut cluster = with_acls().nodes(3).start().unwrap();
    let mut admin = Client::logged_in(cluster.address(1), "admin");
    let topics = ["orders", "orders-secret", "nearby", "remote"];
    topics.iter().for_each(|topic| _ = admin.create_topic(topic, 1));
    admin.set_acls([
        prefixed(ALLOW, READ, "orders"),
        prefixed(DENY, ALL, "orders-s").with_principal(text("User:*")),
        acl(ALLOW, WRITE, TOPIC, "nearby").with_host(text("127.0.0.0/8")),
        acl(ALLOW, WRITE, TOPIC, "remote").with_host(text("192.0.2.1")),
    ]);
    cluster.kill(2);
    cluster.restart(2).unwrap();
    for id in cluster.ids() {
        let mut ann = Client::logged_in(cluster.address(id), "ann");
        assert_eq!(topics.map(|topic| ann.topic(topic).error_code), [0, 29, 0, 29], "node {id}");
    }
}

#[test]
fn revoking_a_right_stops_an_open_fetch_session() {
    let cluster = with_acls().start().unwrap();
    let [mut admin, mut ann] =
        ["admin", "ann"].map(|user| Client::logged_in(cluster.address(1), user));
    admin.create_topic("t", 1);
    admin.set_acls([acl(ALLOW, READ, TOPIC, "t")]);
    let opened = ann.call(&Client::fetch_request("t", 0, 0).with_session_epoch(0), 12);
    admin.set_acls([]);
    admin.produce("t", 0, Batch::of(&["private"]));
    let next = Client::fetch_request("t", 0, 0).with_topics(Vec::new());
    let reply = ann.call(&next.with_session_id(opened.session_id).with_session_epoch(1), 12);
    assert_eq!(reply.responses[0].partitions[0].error_code, 29);
}

#[test]
fn lists_show_only_what_the_user_may_describe() {
    let cluster = with_acls().start().unwrap();
    let [mut admin, mut ann] =
        ["admin", "ann"].map(|user| Client::logged_in(cluster.address(1), user));
    for name in ["shown", "hidden"] {
        admin.create_topic(name, 1);
        let mut commit = OffsetCommitRequest::default().with_group_id(group_id(name));
        let topic = add(&mut commit.topics);
        topic.name = topic_name(name);
        add(&mut topic.partitions);
        let begin = InitProducerIdRequest::default().with_transaction_timeout_ms(60_000);
        let begin = begin.with_transactional_id(Some(text(name).into()));
        wait_until("both coordinators", || {
            for key_type in [0, 1] {
                admin.call(
                    &FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(name)),
                    3,
                );
            }
            admin.call(&commit, 8).topics[0].partitions[0].error_code == 0
                && admin.call(&begin, 4).error_code == 0
        });
    }
    admin
        .set_acls([TOPIC, GROUP, TRANSACTIONAL_ID].map(|kind| acl(ALLOW, DESCRIBE, kind, "shown")));
    let lists = |client: &mut Client| {
        [
            format!("{:?}", client.call(&MetadataRequest::default().with_topics(None), 12)),
            format!("{:?}", client.call(&DescribeTopicPartitionsRequest::default(), 0)),
            format!("{:?}", client.call(&ListGroupsRequest::default(), 4)),
            format!("{:?}", client.call(&ListTransactionsRequest::default(), 0)),
        ]
    };
    wait_until("full lists", || lists(&mut admin).iter().all(|list| list.contains("hidden")));
    for list in lists(&mut ann) {
        assert!(list.contains("shown") && !list.contains("hidden"), "{list}");
    }
}

#[test]
fn replies_report_the_authorized_operations() {
    let cluster = with_acls().start().unwrap();
    let [mut admin, mut ann] =
        ["admin", "ann"].map(|user| Client::logged_in(cluster.address(1), user));
    admin.create_topic("t", 1);
    admin.set_acls([acl(ALLOW, READ, TOPIC, "t"), acl(ALLOW, ALTER_CONFIGS, TOPIC, "*")]);
    let request = MetadataRequest::default().with_topics(None);
    let reply = ann.call(&request.with_include_topic_authorized_operations(true), 12);
    let expected: i32 =
        [READ, DESCRIBE, DESCRIBE_CONFIGS, ALTER_CONFIGS].iter().map(|op| 1 << op).sum();
    assert_eq!(reply.topics[0].topic_authorized_operations, expected);
}

/// The address of node 1's controller listener.
fn controller_address(admin: &mut Client) -> String {
    let mut quorum = DescribeQuorumRequest::default();
    let topic = add(&mut quorum.topics);
    topic.topic_name = topic_name("__cluster_metadata");
    add(&mut topic.partitions);
    let nodes = admin.call(&quorum, 2).nodes;
    let first = nodes.iter().find(|node| node.node_id.0 == 1).unwrap();
    format!("127.0.0.1:{}", first.listeners[0].port)
}

fn gets_a_quorum_reply(mut client: Client) -> bool {
    client.send_bytes(&[&8_i32.to_be_bytes()[..], &20_000_i16.to_be_bytes(), &[0; 6]].concat());
    client.read_frame().is_ok()
}

#[test]
fn quorum_requests_need_a_controller_listener_and_cluster_rights() {
    let cluster = with_acls().start().unwrap();
    let mut admin = Client::logged_in(cluster.address(1), "admin");
    let controller = controller_address(&mut admin);
    assert!(gets_a_quorum_reply(Client::logged_in(&controller, "admin")));
    assert!(!gets_a_quorum_reply(Client::logged_in(&controller, "ann")));
    assert!(!gets_a_quorum_reply(Client::connect(&controller)));
    assert!(!gets_a_quorum_reply(admin));
}

#[test]
fn a_node_that_has_not_caught_up_serves_only_super_users() {
    let open = with_acls().set("allow.everyone.if.no.acl.found", "true");
    let mut cluster = open.nodes(3).start().unwrap();
    let controller = controller_address(&mut Client::logged_in(cluster.address(1), "admin"));
    let served =
        || ["admin", "ann"].map(|user| gets_a_quorum_reply(Client::logged_in(&controller, user)));
    assert_eq!(served(), [true, true]);

    cluster.ids().for_each(|id| cluster.kill(id));
    cluster.spawn(1).unwrap();
    assert_eq!(served(), [true, false]);
    cluster.restart(2).unwrap();
    cluster.wait_ready(1).unwrap();
    assert_eq!(served(), [true, true]);
}
