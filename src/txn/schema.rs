//! The records of `__transaction_state`: Kafka's TransactionLogKey and TransactionLogValue.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Producer, State, Transaction, Version, by_topic};
use crate::coordinator::{Malformed, Reader, Record, Writer};
use crate::record::NO_PRODUCER_ID;

const KEY_TYPE: i16 = 0;
/// Also the first flexible version.
const VALUE_VERSION: i16 = 1;
const PREVIOUS_PRODUCER_ID_TAG: usize = 0;
const NEXT_PRODUCER_ID_TAG: usize = 1;
const CLIENT_VERSION_TAG: usize = 2;

/// The record that stores `transaction`, or that forgets the id.
pub fn record(transactional_id: &str, transaction: Option<&Transaction>) -> Record {
    let key = Writer::new(KEY_TYPE, false).string(transactional_id).finish();
    Record { key, value: transaction.map(encode_value) }
}

fn encode_value(transaction: &Transaction) -> Vec<u8> {
    let mut value = Writer::new(VALUE_VERSION, true);
    value.i64(transaction.producer.id).i16(transaction.producer.epoch);
    value.i32(transaction.timeout_ms).i8(transaction.state as i8);
    if transaction.state == State::Empty {
        value.len(None);
    } else {
        value.array(by_topic(&transaction.partitions), |value, (topic, partitions)| {
            value.string(topic).array(partitions, Writer::i32).no_tags()
        });
    }
    value.i64(transaction.updated_ms).i64(transaction.started_ms);
    let next_producer_id = transaction.next_producer_id.map(i64::to_be_bytes);
    let version = (transaction.version as i16).to_be_bytes();
    value.tags(&[
        (PREVIOUS_PRODUCER_ID_TAG, Some(&transaction.previous_producer_id.to_be_bytes())),
        (NEXT_PRODUCER_ID_TAG, next_producer_id.as_ref().map(|id| &id[..])),
        (CLIENT_VERSION_TAG, (transaction.version != Version::V1).then_some(&version)),
    ]);
    value.finish()
}

/// The transactional id in a key. `None` for a record type from a later release.
pub fn decode_key(key: &[u8]) -> Result<Option<&str>, Malformed> {
    let (key_type, mut key) = Reader::new(key, None)?;
    (key_type == KEY_TYPE).then(|| key.string()).transpose()
}

pub fn decode_value(value: &[u8]) -> Result<Transaction, Malformed> {
    let (0..=VALUE_VERSION, mut value) = Reader::new(value, Some(VALUE_VERSION))? else {
        return Err(Malformed);
    };
    let producer = Producer { id: value.i64()?, epoch: value.i16()? };
    let timeout_ms = value.i32()?;
    let state = *State::ALL.get(value.i8()? as usize).ok_or(Malformed)?;
    let mut partitions = BTreeSet::new();
    value.array::<(), ()>(|value| {
        let topic = Arc::<str>::from(value.string()?);
        let indexes: Vec<i32> = value.array(Reader::i32)?;
        partitions.extend(indexes.into_iter().map(|index| (topic.clone(), index)));
        value.skip_tags()
    })?;
    let (updated_ms, started_ms) = (value.i64()?, value.i64()?);
    let mut transaction = Transaction {
        producer,
        state,
        partitions,
        started_ms,
        ..Transaction::new(producer.id, timeout_ms, updated_ms)
    };
    value.tags(|tag, field| {
        match tag {
            PREVIOUS_PRODUCER_ID_TAG => transaction.previous_producer_id = field.i64()?,
            NEXT_PRODUCER_ID_TAG => {
                transaction.next_producer_id =
                    Some(field.i64()?).filter(|&id| id != NO_PRODUCER_ID);
            }
            CLIENT_VERSION_TAG => transaction.version = Version::from_level(field.i16()?),
            _ => {}
        }
        Ok(())
    })?;
    // The schema has no last epoch, but an ending in the second protocol implies it. So a producer
    // whose transaction timed out can recover even after the coordinator has moved.
    if transaction.version == Version::V2 && !matches!(state, State::Empty | State::Ongoing) {
        transaction.last_epoch = Some(transaction.before_bump().epoch);
    }
    Ok(transaction)
}
