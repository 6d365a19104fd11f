//! Kafka's broker settings that Klamm does not act on.

use crate::config::setting::Setting;

/// Settings that would leave a cluster less safe than its operator believes, were they ignored.
pub fn refused() -> [Setting; 9] {
    let plugin =
        |key| Setting::new::<String>(key, "Not supported.").lacks("Java plug-ins").hidden();
    [
        plugin("create.topic.policy.class.name"),
        plugin("alter.config.policy.class.name"),
        plugin("client.quota.callback.class"),
        plugin("ssl.engine.factory.class"),
        plugin("security.providers"),
        plugin("config.providers"),
        plugin("principal.builder.class")
            .default("org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"),
        plugin("transaction.two.phase.commit.enable").default("false").lacks("two-phase commit"),
        // Brokers that expect to meet in ZooKeeper would each found a cluster of their own.
        plugin("zookeeper.connect").lacks("ZooKeeper mode: nodes meet at controller.quorum.voters"),
    ]
}

/// Why a setting of Kafka's has no effect here, if it is one.
pub fn irrelevance(key: &str) -> Option<&'static str> {
    let has = |words: &[&str]| words.iter().any(|word| key.contains(word));
    if has(&["threads", "num.replica.fetchers", "buffer.size", "queued.max.requests"]) {
        Some("Klamm sizes its own threads and buffers")
    } else if has(&["share.", "streams."]) {
        Some("Klamm has no share or streams groups")
    } else if has(&["remote.log.", "log.local.retention."]) {
        Some("Klamm has no tiered storage")
    } else if has(&["transaction.cleanup.interval.ms"]) {
        Some("Klamm expires each transaction at its own deadline")
    } else if has(&["metric", "jmx."]) {
        Some("Klamm serves its metrics at /metrics")
    } else {
        None
    }
}
