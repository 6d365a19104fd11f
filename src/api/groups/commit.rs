//! What OffsetCommit and TxnOffsetCommit share: sorting out the partitions that can be committed.

use smallvec::SmallVec;

use super::with_partition;
use crate::api::Context;
use crate::error::{ErrorCode, Outcome};
use crate::group::{MAX_STRING_BYTES, NewOffset};
use crate::metadata::Topic;

pub struct Selection<'a> {
    max_metadata_len: usize,
    /// Whether any partition's answer is up to the group.
    pub needs_group: bool,
    pub offsets: SmallVec<[NewOffset<'a>; 4]>,
}

impl<'a> Selection<'a> {
    pub fn new(cx: &Context) -> Self {
        let max_metadata_len = cx.node.config.get().offset_metadata_max_bytes as usize;
        Self { max_metadata_len, needs_group: false, offsets: SmallVec::new() }
    }

    /// Returns the partition's error code, which [`settle`] may yet replace.
    pub fn add(
        &mut self,
        topic: Result<&'a Topic, ErrorCode>,
        partition: i32,
        offset: i64,
        leader_epoch: i32,
        metadata: Option<&'a str>,
    ) -> i16 {
        let metadata = metadata.unwrap_or_default();
        let added = with_partition(topic, partition).and_then(|topic| {
            self.needs_group = true;
            // Despite the setting's name, Kafka counts Java's characters.
            if metadata.len() > MAX_STRING_BYTES
                || metadata.encode_utf16().count() > self.max_metadata_len
            {
                return Err(ErrorCode::OffsetMetadataTooLarge);
            }
            let leader_epoch = leader_epoch.max(-1);
            self.offsets.push(NewOffset { topic, partition, offset, leader_epoch, metadata });
            Ok(())
        });
        added.error_code()
    }
}

/// A group's refusal applies to every partition that got as far as the group.
pub fn settle<'a>(codes: impl Iterator<Item = &'a mut i16>, outcome: Result<(), ErrorCode>) {
    let Err(error) = outcome else { return };
    let reached_group =
        |code: &&mut i16| [0, ErrorCode::OffsetMetadataTooLarge.code()].contains(code);
    codes.filter(reached_group).for_each(|code| *code = error.code());
}
