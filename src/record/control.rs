//! Control batches: the markers that end a transaction in each of its partitions.

use bytes::Bytes;

use super::{Batch, BatchBuilder, NO_SEQUENCE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlType {
    Abort = 0,
    Commit = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub control_type: ControlType,
    /// Fences a coordinator that was replaced while its markers were in flight.
    pub coordinator_epoch: i32,
}

impl Batch<'_> {
    /// `None` for a data batch, a marker that compaction emptied, and other control records.
    pub fn marker(&self) -> Option<Marker> {
        if !self.is_control() {
            return None;
        }
        // Key and value each open with a version, and later versions only add fields.
        let marker = self.find_record(|record| {
            let control_type = match record.key?.get(2..4)? {
                [0, 0] => ControlType::Abort,
                [0, 1] => ControlType::Commit,
                _ => return None,
            };
            let coordinator_epoch = i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?);
            Some(Marker { control_type, coordinator_epoch })
        });
        marker.ok()?
    }

    pub fn control_type(&self) -> Option<ControlType> {
        self.marker().map(|marker| marker.control_type)
    }
}

pub fn end_txn_marker(
    producer_id: i64,
    producer_epoch: i16,
    commit: bool,
    coordinator_epoch: i32,
    now_ms: i64,
) -> Bytes {
    let control_type = if commit { ControlType::Commit } else { ControlType::Abort };
    let mut value = [0; 6];
    value[2..].copy_from_slice(&coordinator_epoch.to_be_bytes());
    let mut builder = BatchBuilder::new()
        .producer(producer_id, producer_epoch, NO_SEQUENCE)
        .transactional()
        .control();
    builder.push(now_ms, Some(&[0, 0, 0, control_type as u8]), Some(&value));
    builder.finish()
}
