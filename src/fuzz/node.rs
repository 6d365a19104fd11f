//! Targets that drive a whole node through its listener.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiKey, CreateTopicsRequest, FetchRequest, ProduceRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest, TopicName,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::running::{Kept, Pipes, Running};
use super::{overlay, parts};
use crate::config::Config;
use crate::host::{Disk, Host, MemoryDisk, Mode};
use crate::record::BatchBuilder;
use crate::wire::Connection;

type Files = Vec<(PathBuf, Vec<u8>)>;

/// On the paused clock, so it passes as soon as the node has nothing to do.
const PATIENCE: Duration = Duration::from_secs(1);

/// Each part of the input is a request, without its length. The node must serve on afterwards.
pub fn frames(input: &[u8]) {
    thread_local!(static NODE: Kept<(Running, Connection)> = const { Kept::new() });
    let create = || {
        let mut node = Running::start(&small_disk(), config(&[])).expect("the node starts");
        // Opened first, since a request may rightly limit new connections.
        let mut bystander = Connection::new(node.pipes.open());
        let prepare = async |pipes: &Pipes| (fill(pipes, 1).await, read(&mut bystander).await).1;
        node.drive(prepare).expect("the node runs").expect("the node serves");
        (node, bystander)
    };
    let send = async |pipes: &Pipes, bystander: &mut Connection| {
        let mut socket = pipes.open();
        // An operator's order, which stops the node.
        let unregister = (ApiKey::UnregisterBroker as i16).to_be_bytes();
        for frame in parts(input).filter(|frame| !frame.starts_with(&unregister)) {
            let exchange = async {
                socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
                let length = socket.read_u32().await?;
                tokio::io::copy(&mut (&mut socket).take(length.into()), &mut tokio::io::sink())
                    .await
            };
            if !matches!(timeout(PATIENCE, exchange).await, Ok(Ok(_))) {
                socket = pipes.open();
            }
        }
        read(bystander).await.expect("the node still serves");
    };
    NODE.with(|kept| {
        kept.lend(create, |(node, bystander)| {
            node.drive(async |pipes| send(pipes, bystander).await).expect("the node runs");
        });
    });
}

/// The input's first byte picks a mechanism, and its parts are the tokens. None may log in.
pub fn logins(input: &[u8]) {
    thread_local!(static NODE: Kept<Running> = const { Kept::new() });
    const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required \
        user_a=\"0a17c93be2d84f65\";";
    let settings = [
        ("listeners", "SASL_PLAINTEXT://127.0.0.1:9092"),
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256"),
        ("sasl.jaas.config", JAAS),
        ("sasl.scram.bootstrap.users", "a=0a17c93be2d84f65"),
    ];
    let Some((mechanism, tokens)) = input.split_first() else { return };
    let mechanism = ["PLAIN", "SCRAM-SHA-256"][usize::from(mechanism & 1)];
    let create = || Running::start(&small_disk(), config(&settings)).expect("the node starts");
    let log_in = async |pipes: &Pipes| {
        let mut client = Connection::new(pipes.open());
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        assert_eq!(client.call(&handshake, 1).await.unwrap().error_code, 0);
        for token in parts(tokens) {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(token.to_vec().into());
            let _ = client.call(&request, 2).await;
        }
        let knows_password = tokens.windows(16).any(|window| window == b"0a17c93be2d84f65");
        assert!(knows_password || client.call(&FetchRequest::default(), 12).await.is_err());
    };
    NODE.with(|kept| kept.lend(create, |node| node.drive(log_in).expect("the node runs")));
}

/// Each part damages a file of a stopped or killed node. The next start may refuse the directory.
pub fn recovery(input: &[u8]) {
    static LEFT: LazyLock<[Files; 2]> = LazyLock::new(|| [false, true].map(files_left));
    static CONFIG: LazyLock<Config> = LazyLock::new(|| config(&[]));
    let Some((clean, damage)) = input.split_first() else { return };
    let mut files = LEFT[usize::from(clean & 1)].clone();
    for part in parts(damage) {
        let [file, high, low, ref mask @ ..] = *part else { continue };
        let index = usize::from(file) % files.len();
        let content = &mut files[index].1;
        let at = usize::from(u16::from_be_bytes([high, low])) % (content.len() + 1);
        match mask {
            [] => content.truncate(at),
            _ => overlay(content, at, mask),
        }
    }
    let disk = small_disk();
    for (path, content) in files {
        disk.create_dir(path.parent().unwrap()).unwrap();
        disk.open(&path, Mode::Create).unwrap().write_at(&content, 0).unwrap();
    }
    let Ok(mut node) = Running::start(&disk, CONFIG.clone()) else { return };
    let served = node.drive(async |pipes| {
        let _ = timeout(PATIENCE, read(&mut Connection::new(pipes.open()))).await;
        let _ = timeout(PATIENCE, produce(&mut Connection::new(pipes.open()), 6)).await;
    });
    let _ = served.and_then(|()| node.stop());
}

/// What a node with a few records leaves when it is stopped, or else killed.
fn files_left(clean: bool) -> Files {
    let disk = small_disk();
    let mut node = Running::start(&disk, config(&[])).expect("the node starts");
    node.drive(async |pipes| fill(pipes, 6).await).expect("the node runs");
    if clean {
        node.stop().expect("a clean stop");
    }
    let with_content = |path: PathBuf| (path.clone(), disk.read(&path).unwrap());
    files(&disk, Path::new("/data")).into_iter().map(with_content).collect()
}

fn files(disk: &dyn Disk, folder: &Path) -> Vec<PathBuf> {
    let entries = disk.list(folder).unwrap().into_iter();
    let paths = entries.map(|entry| (folder.join(entry.name), entry.is_dir));
    paths.flat_map(|(path, is_dir)| if is_dir { files(disk, &path) } else { vec![path] }).collect()
}

/// Small, so that little has to be set aside on it.
fn small_disk() -> MemoryDisk {
    let disk = MemoryDisk::new(0);
    disk.set_capacity(4 << 20);
    disk
}

fn config(settings: &[(&str, &str)]) -> Config {
    let small = [
        ("log.dirs", "/data"),
        ("offsets.topic.num.partitions", "1"),
        ("transaction.state.log.num.partitions", "1"),
    ];
    let settings = small.iter().chain(settings).map(|&(key, value)| (key.into(), value.into()));
    Config::new(settings.collect()).expect("valid settings")
}

fn topic() -> TopicName {
    TopicName("t".into())
}

/// Creates the topic `t`, and writes to it as an idempotent producer.
async fn fill(pipes: &Pipes, batches: i32) {
    let mut client = Connection::new(pipes.open());
    let new = CreatableTopic::default().with_name(topic()).with_num_partitions(1);
    let request = CreateTopicsRequest::default().with_topics(vec![new.with_replication_factor(1)]);
    assert_eq!(client.call(&request, 7).await.unwrap().topics[0].error_code, 0);
    for sequence in 0..batches {
        assert_eq!(produce(&mut client, sequence).await.unwrap(), 0);
    }
}

async fn produce(client: &mut Connection, sequence: i32) -> io::Result<i16> {
    let mut batch = BatchBuilder::new().producer(1, 0, sequence);
    batch.push(Host::SEEDED_START_MS, Some(b"key"), Some(&[7; 1000]));
    let partition = PartitionProduceData::default().with_records(Some(batch.finish()));
    let data = TopicProduceData::default().with_name(topic()).with_partition_data(vec![partition]);
    let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![data]);
    Ok(client.call(&request, 9).await?.responses[0].partition_responses[0].error_code)
}

async fn read(client: &mut Connection) -> io::Result<()> {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let wanted = FetchTopic::default().with_topic(topic()).with_partitions(vec![partition]);
    let request = FetchRequest::default().with_topics(vec![wanted]);
    client.call(&request, 12).await.map(drop)
}
