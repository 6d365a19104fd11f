//! Targets that drive a whole node through its listener.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, ProduceRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest, TopicName,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::{block_on, overlay, parts};
use crate::broker::node::{self, Event};
use crate::config::Config;
use crate::host::{Acceptor, Disk, Host, MemoryDisk, Network, Socket};
use crate::record::BatchBuilder;
use crate::wire::Connection;

/// On the paused clock, so it passes as soon as the node has nothing to do.
const PATIENCE: Duration = Duration::from_secs(1);

/// Each part of the input is a request, without its length. The node must serve on afterwards.
pub fn frames(input: &[u8]) {
    let outcome = with_node(&MemoryDisk::new(0), &[], false, async |pipes| {
        fill(pipes, 1).await;
        // Opened first, since a request may rightly limit new connections.
        let mut bystander = Connection::new(pipes.open());
        read(&mut bystander).await.unwrap();
        let mut socket = pipes.open();
        for frame in parts(input) {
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
        read(&mut bystander).await.expect("the node still serves");
    });
    outcome.expect("the node runs");
}

/// The input's first byte picks a mechanism, and its parts are the tokens. None may log in.
pub fn logins(input: &[u8]) {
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
    let outcome = with_node(&MemoryDisk::new(0), &settings, false, async |pipes| {
        let mut client = Connection::new(pipes.open());
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        assert_eq!(client.call(&handshake, 1).await.unwrap().error_code, 0);
        for token in parts(tokens) {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(token.to_vec().into());
            let _ = client.call(&request, 2).await;
        }
        let knows_password = tokens.windows(16).any(|window| window == b"0a17c93be2d84f65");
        assert!(knows_password || client.call(&FetchRequest::default(), 12).await.is_err());
    });
    outcome.expect("the node runs");
}

/// Each part damages a file of a stopped or killed node. The next start may refuse the directory.
pub fn recovery(input: &[u8]) {
    let Some((clean, damage)) = input.split_first() else { return };
    let disk = MemoryDisk::new(0);
    with_node(&disk, &[], clean & 1 == 1, async |pipes| fill(pipes, 6).await).expect("a first run");
    disk.kill();
    let paths = files(&disk, Path::new("/data"));
    for part in parts(damage) {
        let [file, high, low, ref mask @ ..] = *part else { continue };
        let path = &paths[usize::from(file) % paths.len()];
        let mut content = disk.read(path).unwrap();
        let at = usize::from(u16::from_be_bytes([high, low])) % (content.len() + 1);
        match mask {
            [] => content.truncate(at),
            _ => overlay(&mut content, at, mask),
        }
        disk.replace(path, &content).unwrap();
    }
    let _ = with_node(&disk, &[], true, async |pipes| {
        let _ = timeout(PATIENCE, read(&mut Connection::new(pipes.open()))).await;
        let _ = timeout(PATIENCE, produce(&mut Connection::new(pipes.open()), 6)).await;
    });
}

fn files(disk: &dyn Disk, folder: &Path) -> Vec<PathBuf> {
    let entries = disk.list(folder).unwrap().into_iter();
    let paths = entries.map(|entry| (folder.join(entry.name), entry.is_dir));
    paths.flat_map(|(path, is_dir)| if is_dir { files(disk, &path) } else { vec![path] }).collect()
}

/// Runs `client` against a new node, then stops the node if `clean`, or else drops it.
fn with_node(
    disk: &MemoryDisk,
    settings: &[(&str, &str)],
    clean: bool,
    client: impl AsyncFnOnce(&Pipes),
) -> anyhow::Result<()> {
    let small = [
        ("log.dirs", "/data"),
        ("offsets.topic.num.partitions", "1"),
        ("transaction.state.log.num.partitions", "1"),
    ];
    let settings = small.iter().chain(settings).map(|&(key, value)| (key.into(), value.into()));
    let config = Config::new(settings.collect())?;
    block_on(async {
        let (pipes, ready, stop) = (Pipes::new(), Notify::new(), Notify::new());
        let (disk, network) = (Arc::new(disk.clone()), Arc::new(pipes.clone()));
        let host = Host::seeded_on(disk, network, 0, Host::SEEDED_START_MS);
        let on_event = |event| {
            if matches!(event, Event::Ready) {
                ready.notify_one();
            }
        };
        let driver = async {
            timeout(60 * PATIENCE, ready.notified()).await?;
            client(&pipes).await;
            if clean {
                stop.notify_one();
                sleep(60 * PATIENCE).await;
                panic!("the node does not stop");
            }
            Ok(())
        };
        tokio::select! {
            biased;
            outcome = Box::pin(node::run(host, config, on_event, stop.notified())) => outcome,
            outcome = driver => outcome,
        }
    })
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

/// A network with one listener, on which every outgoing call is refused.
#[derive(Clone)]
struct Pipes {
    opened: mpsc::UnboundedSender<Socket>,
    backlog: Arc<Mutex<mpsc::UnboundedReceiver<Socket>>>,
}

const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9092);

impl Pipes {
    fn new() -> Self {
        let (opened, backlog) = mpsc::unbounded_channel();
        Self { opened, backlog: Arc::new(Mutex::new(backlog)) }
    }

    fn open(&self) -> Socket {
        let (near, far) = tokio::io::duplex(1 << 20);
        let _ = self.opened.send(Socket::Stream(Box::new(far)));
        Socket::Stream(Box::new(near))
    }
}

impl Network for Pipes {
    fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        async { Err(io::ErrorKind::ConnectionRefused.into()) }.boxed()
    }

    fn listen<'a>(
        &'a self,
        _: &'a str,
        _: u16,
        _: i32,
    ) -> BoxFuture<'a, io::Result<Box<dyn Acceptor>>> {
        async { Ok(Box::new(self.clone()) as _) }.boxed()
    }
}

impl Acceptor for Pipes {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        async { Ok(self.backlog.lock().await.recv().await.expect("it holds a sender")) }.boxed()
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(ADDRESS)
    }
}
