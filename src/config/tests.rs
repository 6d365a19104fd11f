use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn properties(text: &str) -> Properties {
    file::parse(text.as_bytes()).unwrap()
}

fn config(text: &str) -> Config {
    Config::new(properties(text)).unwrap()
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = Config::new(properties(text)).unwrap_err().to_string();
    assert!(error.contains(cause), "{text:?} gave {error:?}");
}

#[test]
fn every_default_passes_its_own_row() {
    for row in Scope::ALL.into_iter().flat_map(|scope| scope.table().values()) {
        assert_eq!(row.default.map_or(Ok(()), |text| row.check(&row.key, text)), Ok(()));
    }
}

#[test]
fn a_node_without_settings_runs_alone_on_loopback() {
    let config = Config::default();
    assert!(config.is_broker() && config.is_controller() && config.voters.is_empty());
    assert_eq!(config.listeners.len(), 1);
    assert_eq!(config.listeners[0].advertised, Some(("127.0.0.1".to_owned(), 9092)));
    assert_eq!(config.log_dirs, [PathBuf::from("./klamm-data")]);
}

#[test]
fn listeners_take_their_protocols_and_advertised_addresses() {
    let config = config(
        "listeners=inside://:1,Outside://[::1]:2,SSL://0.0.0.0:3,CONTROLLER://:4
         advertised.listeners=INSIDE://kafka_1:11
         listener.security.protocol.map=INSIDE:PLAINTEXT, OUTSIDE:sasl_ssl, CONTROLLER:SSL",
    );
    let seen: Vec<_> = config
        .listeners
        .iter()
        .map(|l| (&*l.name, l.protocol, l.advertised.clone(), l.controller))
        .collect();
    assert_eq!(
        seen,
        [
            ("INSIDE", SecurityProtocol::Plaintext, Some(("kafka_1".to_owned(), 11)), false),
            ("OUTSIDE", SecurityProtocol::SaslSsl, Some(("::1".to_owned(), 2)), false),
            ("SSL", SecurityProtocol::Ssl, None, false),
            ("CONTROLLER", SecurityProtocol::Ssl, None, true),
        ]
    );
    assert_eq!(config.inter_broker_listener().unwrap().name, "INSIDE");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    assert_refused("num.partitions=four", "\"four\" for configuration num.partitions");
    assert_refused("log.segment.bytes=100", "at least 1048576");
    assert_refused("log.cleanup.policy=shred", "compact, delete");
    assert_refused("listeners=localhost:9092", "NAME://HOST:PORT");
    assert_refused("listeners=PLAINTEXT://:99999", "NAME://HOST:PORT");
    assert_refused("listeners=INNER://:1", "listener.security.protocol.map");
    assert_refused("listeners=SSL://:1,CONTROLLER://:2", "\"CONTROLLER\" has no security protocol");
    assert_refused("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "wildcard");
    assert_refused("inter.broker.listener.name=INNER", "\"INNER\" is not among");
    assert_refused("controller.quorum.voters=localhost:9093", "ID@HOST:PORT");
    assert_refused("controller.quorum.voters=1@a:1,1@b:1", "listed twice");
    assert_refused("controller.quorum.voters=1@localhost:9093", "needs a listener");
    assert_refused("process.roles=broker", "needs controllers");
    assert_refused("log.dirs=a,a/", "twice");
}

#[test]
fn settings_that_guard_a_cluster_are_never_ignored() {
    assert_refused("authorizer.class.name=com.example.Ranger", "authorizer.class.name");
    assert_refused("create.topic.policy.class.name=com.example.Policy", "no Java plug-ins");
    assert_refused(
        "listener.name.plaintext.principal.builder.class=x.Y",
        "principal.builder.class",
    );
    assert_refused("zookeeper.connect=zk:2181", "controller.quorum.voters");
}

#[test]
fn loopback_beside_remote_peers_is_refused() {
    let cluster = "controller.quorum.voters=1@a:9093,2@b:9093\nlisteners=PLAINTEXT://:9092,CONTROLLER://:9093";
    assert_eq!(config(cluster).voters.len(), 2);
    assert_refused(
        &format!("{cluster}\nadvertised.listeners=PLAINTEXT://localhost:9092"),
        "b:9093 cannot reach",
    );
    // A lone container names itself as the voter, and is reached through a mapped port.
    config(&format!(
        "{cluster}\ncontroller.quorum.voters=1@a:9093\nadvertised.listeners=PLAINTEXT://localhost:1"
    ));
}

#[test]
fn keys_without_effect_are_named() {
    let warnings = config("num.io.threads=8\nnum.partitons=3\nlog.retention.hours=1").warnings();
    assert_eq!(
        warnings,
        [
            r#"Ignoring ["num.partitons"]: Klamm has no such setting"#,
            r#"Ignoring ["num.io.threads"]: Klamm sizes its own threads and buffers"#,
        ]
    );
}

#[test]
fn a_topic_takes_the_nearest_value_in_its_own_unit() {
    let none = Properties::new();
    let retention = |config: &Config| config.topic(&none).retention_ms;
    assert_eq!(retention(&config("log.retention.hours=-1")), -1);
    let file = config("log.retention.hours=2\nlog.retention.minutes=3");
    assert_eq!(retention(&file), 180_000);
    let (cluster, own) = (properties("log.retention.ms=20"), properties("log.retention.ms=10"));
    assert_eq!(retention(&file.with_overrides(&cluster, &none)), 20);
    let dynamic = file.with_overrides(&cluster, &own);
    assert_eq!(retention(&dynamic), 10);
    assert_eq!(dynamic.topic(&properties("retention.ms=5")).retention_ms, 5);
    assert_eq!(retention(&dynamic.with_overrides(&none, &none)), 180_000);
}

#[test]
fn prefixed_keys_apply_to_their_listener_only() {
    let config = config("max.connections=5\nlistener.name.plaintext.max.connections=2");
    assert_eq!(config.for_listener("PLAINTEXT").max_connections, 2);
    assert_eq!(config.for_listener("INSIDE").max_connections, 5);
    assert!(config.warnings().is_empty());
}

#[test]
fn a_prefixed_key_that_cannot_apply_is_named_or_refused() {
    for (line, warning) in [
        ("plaintext.scram-sha-256.sasl.jaas.config=x", None),
        ("controller.ssl.client.auth=required", None),
        ("ssl.ssl.client.auth=required", Some("does not have that listener")),
        ("typo.ssl.key.password=x", Some("no listener has that name")),
        ("PLAINTEXT.ssl.client.auth=none", Some("no listener has that name")),
        ("old.sasl.enabled.mechanisms=PLAIN", Some("no listener has that name")),
        ("plaintext.http.enable=true", Some("cannot be set for one listener")),
        ("plaintext.allow.everyone.if.no.acl.found=false", Some("cannot be set for one listener")),
        ("plaintext.max.connections.per.ip=1", Some("cannot be set for one listener")),
    ] {
        let warnings = config(&format!("listener.name.{line}")).warnings();
        assert_eq!(warnings.len(), usize::from(warning.is_some()), "{line}");
        assert!(warnings.concat().contains(warning.unwrap_or_default()), "{warnings:?}");
    }
    for line in [
        "typo.ssl.client.auth=required",
        "PLAINTEXT.ssl.client.auth=required",
        "sasl.ssl.ssl.client.auth=required",
        "plaintext.plain.ssl.client.auth=required",
        "plaintext.http.enable=false",
        "ssl.authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    ] {
        assert_refused(&format!("listener.name.{line}"), "would have no effect");
    }
}

#[test]
fn a_misplaced_key_stops_the_start_only_if_the_node_would_be_more_open_without_it() {
    let node = "listeners=OUT://:1\nlistener.security.protocol.map=OUT:SASL_SSL,IN:SSL\n\
        sasl.enabled.mechanisms=PLAIN,OAUTHBEARER\nallow.everyone.if.no.acl.found=true";
    for (line, starts) in [
        ("in.ssl.client.auth=required", true),
        ("ssl.ssl.client.auth=required", false),
        ("old.sasl.enabled.mechanisms=OAUTHBEARER, plain", true),
        (
            "old.sasl.enabled.mechanisms=PLAIN\nlistener.name.out.sasl.enabled.mechanisms=PLAIN",
            true,
        ),
        ("old.sasl.enabled.mechanisms=PLAIN", false),
        ("out.allow.everyone.if.no.acl.found=false", false),
    ] {
        let text = format!("{node}\nlistener.name.{line}");
        match starts {
            true => assert_eq!(config(&text).warnings().len(), 1, "{line}"),
            false => assert_refused(&text, "would have no effect"),
        }
    }
}

#[test]
fn the_lines_of_a_pasted_key_are_counted_but_not_shown() {
    let config = config("ssl.keystore.key=-----BEGIN\nMIIEvQhunter2+/Ab=\nlistener=x");
    let shown = format!("{:?} {:?}", config.describe_broker(1), config.warnings());
    assert!(shown.contains("(1 of them)") && shown.contains("[\\\"listener\\\"]"), "{shown}");
    assert!(!shown.contains("hunter2"));
}

#[test]
fn a_declared_topic_can_have_both_cleanup_policies() {
    let declared = "a:1::cleanup.policy=compact,delete,b:1::delete,compact:retention.ms=5,delete:2";
    let topics = config(&format!("create.topics={declared}")).declared_topics().unwrap();
    let topics: Vec<_> = topics.into_iter().map(|topic| (topic.name, topic.configs)).collect();
    let expected = [
        ("a", "cleanup.policy=compact,delete"),
        ("b", "cleanup.policy=delete,compact\nretention.ms=5"),
        ("delete", ""),
    ];
    assert_eq!(topics, expected.map(|(name, configs)| (name.to_owned(), properties(configs))));
}

#[test]
fn secrets_are_never_shown() {
    let config = config(
        "ssl.key.password=hunter2\nlistener.name.a.plain.sasl.jaas.config=hunter2\nplugin.token=hunter2",
    );
    let shown = format!("{config:?} {:?} {:?}", config.describe_broker(1), config.warnings());
    assert!(shown.contains("plugin.token") && !shown.contains("hunter2"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# Zürich\nbroker.rack=zürich\nlog.dirs=a,\\\n  b\n";
    let expected = Properties::from([
        ("broker.rack".into(), "zürich".into()),
        ("log.dirs".into(), "a,b".into()),
    ]);
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved: [Vec<u8>; 7] = [
        clean.into(),
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', " \t\n").replace('=', " = ").into(),
        clean.chars().map(|c| c as u8).collect(),
        utf16,
    ];
    for bytes in saved {
        assert_eq!(file::parse(&bytes).unwrap(), expected, "{bytes:?}");
    }
}

#[test]
fn windows_paths_read_right_with_or_without_escapes() {
    let dirs = |text: &str| properties(&format!("log.dirs={text}\nnode.id=1"))["log.dirs"].clone();
    assert_eq!(dirs(r"C:\temp\users\new"), r"C:\temp\users\new");
    assert_eq!(dirs(r"C:\kafka\"), r"C:\kafka\");
    assert_eq!(dirs(r"C\:\\temp\\caf\u00e9"), r"C:\temp\café");
    assert_eq!(dirs(r"\\server\share"), r"\\server\share");
    assert_eq!(dirs("C:\\a,\\\n  D:\\temp"), r"C:\a,D:\temp");
}

#[test]
fn environment_variables_map_as_in_the_official_image() {
    let variables = [
        ("KAFKA_NUM_PARTITIONS", "3"),
        ("KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___256_SASL_JAAS_CONFIG", "x"),
        ("KAFKA_SSL_KEYSTORE_FILENAME", "/k.jks"),
        ("KAFKA_OPTS", "-Xmx1g -Djava.security.auth.login.config=/jaas"),
        ("KAFKA_HEAP_OPTS", "-Xmx1g"),
        ("PATH", "/bin"),
    ];
    let mapped = from_environment(variables.map(|(name, value)| (name.into(), value.into())));
    let expected = "num.partitions=3\nlistener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=x\n\
                    ssl.keystore.location=/k.jks\njava.security.auth.login.config=/jaas";
    assert_eq!(mapped.unwrap(), properties(expected));
}

#[test]
fn a_moved_listener_keeps_its_name_and_takes_its_advertised_port_along() {
    let moved = |advertised: &str| {
        let mut settings = properties("listeners=CONTROLLER://:9093,PLAINTEXT://:9092");
        settings.insert("advertised.listeners".into(), advertised.into());
        move_client_listener(&mut settings, "7000").unwrap();
        assert_eq!(settings["listeners"], "PLAINTEXT://127.0.0.1:7000,CONTROLLER://:9093");
        settings["advertised.listeners"].clone()
    };
    assert_eq!(moved("PLAINTEXT://a:9092"), "PLAINTEXT://a:7000");
    assert_eq!(moved("PLAINTEXT://a:443"), "PLAINTEXT://a:443");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_file_panics(
        lines in prop::collection::vec(
            (
                prop::sample::select(Vec::from_iter(Scope::Broker.table().keys())),
                r"-?[0-9]{1,19}|true|[0-9a-zé@:/,.\[\]\\ ]{0,12}|PLAINTEXT://[a:\[\]]{0,4}:[0-9]{0,5}",
            ),
            0..3,
        )
    ) {
        let text: Vec<_> = lines.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if let Ok(Ok(config)) = file::parse(text.join("\n").as_bytes()).map(Config::new) {
            let none = Properties::new();
            prop_assert!(config.for_listener("PLAINTEXT").topic(&none).segment_bytes > 0);
            prop_assert!(!config.describe_broker(1).is_empty() && !config.describe_topic(&none, 1).is_empty());
        }
    }
}
