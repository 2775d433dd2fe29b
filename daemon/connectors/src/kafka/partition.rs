//! How far one assigned partition has been read, sent on, made safe and committed.

use std::collections::VecDeque;
use std::ops::Range;

use rdkafka::Offset;

use super::resume::PartitionOffset;
use headgate_model::node::{ChunkNumber, Start};

/// The most offsets that wait for a checkpoint in one partition. Beyond this, the newest replaces the last one.
const MAX_PENDING_OFFSETS: usize = 256;

pub(super) struct AssignedPartition {
    pub position: PartitionOffset,
    /// Set while `position.next` means nothing, because no broker has told the offset of this start yet.
    awaited_start: Option<Start>,
    has_moved: bool,
    /// The first offset that the broker had when it was last asked. `None` if it must be asked.
    first: Option<i64>,
    end: i64,
    /// The first end that the broker told, and whether reading has got there.
    initial_end: Option<i64>,
    reached_initial_end: bool,
    /// The broker has refused the client's offset, and has not told its bounds since.
    is_out_of_range: bool,
    /// Offsets that were deleted before they were read, and are not yet reported.
    expired: i64,
    /// Offsets that have been sent on, each with the chunk that must be safe before it is committed.
    pending_offsets: VecDeque<(ChunkNumber, i64)>,
    safe: Option<i64>,
    committed: Option<i64>,
}

impl AssignedPartition {
    /// With a `start`, the offset in `position` is not used.
    pub fn new(position: PartitionOffset, start: Option<Start>, committed: Option<i64>) -> AssignedPartition {
        AssignedPartition {
            position,
            awaited_start: start,
            has_moved: start.is_none(),
            first: None,
            end: 0,
            initial_end: None,
            reached_initial_end: false,
            is_out_of_range: false,
            expired: 0,
            pending_offsets: VecDeque::new(),
            safe: None,
            committed,
        }
    }

    /// Where the client is to begin.
    pub fn start_offset(&self) -> Offset {
        match self.awaited_start {
            Some(Start::Beginning) => Offset::Beginning,
            Some(Start::End) => Offset::End,
            None => Offset::Offset(self.position.next),
        }
    }

    pub fn needs_bounds(&self) -> bool {
        self.first.is_none()
    }

    pub fn has_caught_up(&self) -> bool {
        self.reached_initial_end
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    pub fn lag(&self) -> u64 {
        if self.awaited_start.is_some() { 0 } else { (self.end - self.position.next).max(0) as u64 }
    }

    pub fn note_end(&mut self, end: i64) {
        self.end = self.end.max(end);
    }

    pub fn note_out_of_range(&mut self) {
        self.is_out_of_range = true;
        self.first = None;
    }

    /// Whether the position is past these bounds. The bounds alone cannot tell, since their end is before any open
    /// transaction, and another consumer may have committed an offset inside that.
    pub fn is_past(&self, bounds: &Range<i64>) -> bool {
        self.is_out_of_range && self.position.next > bounds.end
    }

    pub fn set_bounds(&mut self, bounds: Range<i64>) {
        if let Some(start) = self.awaited_start.take() {
            self.position.next = if start == Start::End { bounds.end } else { bounds.start };
            self.has_moved = true;
        }
        self.is_out_of_range = false;
        self.first = Some(bounds.start);
        self.end = bounds.end;
        self.initial_end.get_or_insert(bounds.end);
        self.reached_initial_end |= self.initial_end == Some(self.position.next);
    }

    /// Goes back to this offset, and gives up the commits of later ones.
    pub fn rewind(&mut self, offset: i64) {
        self.position.next = offset;
        self.position.ignored_commit = self.committed;
        self.pending_offsets.clear();
        self.safe = None;
        self.has_moved = true;
    }

    /// Moves over offsets that brought no record. Those before the broker's first offset have expired. The others are
    /// transaction markers, aborted records, or records that compaction has replaced.
    fn skip_to(&mut self, offset: i64) {
        if self.awaited_start.take().is_some() {
            self.position.next = offset;
            self.has_moved = true;
        } else if offset > self.position.next {
            let first = self.first.unwrap_or(if self.is_out_of_range { offset } else { 0 });
            self.expired += (first.min(offset) - self.position.next).max(0);
            self.position.next = offset;
            self.has_moved = true;
        }
    }

    /// Moves to the broker's first offset. The client must hold no record from before it.
    pub fn skip_expired(&mut self) {
        if let Some(first) = self.first.filter(|&first| first > self.position.next) {
            self.skip_to(first);
            self.reached_initial_end |= self.initial_end.is_some_and(|end| first >= end);
        }
    }

    pub fn take_expired(&mut self) -> u64 {
        std::mem::take(&mut self.expired) as u64
    }

    /// Records that the client has given all records before this offset. With `stops_at_end`, the position stays within
    /// the initial end, and the result says whether the offset itself is within it.
    pub fn advance(&mut self, offset: i64, stops_at_end: bool) -> bool {
        let end = self.initial_end.unwrap_or(i64::MAX);
        self.reached_initial_end |= offset >= end;
        self.skip_to(if stops_at_end { offset.min(end) } else { offset });
        !stops_at_end || offset < end
    }

    /// Moves past a record, and returns the partition's latest timestamp up to it.
    pub fn pass_record(&mut self, offset: i64, timestamp: Option<i64>) -> Option<i64> {
        // A timestamp far in the future is refused as an event's time, so it must not raise the time of later records.
        let before = self.position.latest_timestamp;
        let stamp = before.max(timestamp);
        if stamp > before && stamp <= Some(headgate_data::event::time::now() / 1_000 + 300_000) {
            self.position.latest_timestamp = stamp;
        }
        self.position.next = offset + 1;
        self.reached_initial_end |= self.initial_end.is_some_and(|end| offset + 1 >= end);
        self.has_moved = true;
        stamp
    }

    /// Records that the client has given all records that the partition has.
    pub fn reach_end(&mut self) {
        self.skip_expired();
        self.reached_initial_end = true;
    }

    /// Whether the broker has no record left in the partition.
    pub fn is_empty(&self) -> bool {
        self.first.is_some_and(|first| first >= self.end)
    }

    /// Records that the position has been sent with this chunk.
    pub fn note_sent(&mut self, chunk_number: ChunkNumber) {
        self.pending_offsets.truncate(MAX_PENDING_OFFSETS - 1);
        self.pending_offsets.push_back((chunk_number, self.position.next));
        self.has_moved = false;
    }

    /// The safe offset, if the group does not have it yet.
    pub fn uncommitted(&mut self, safe_through: ChunkNumber) -> Option<i64> {
        while let Some((_, offset)) = self.pending_offsets.pop_front_if(|(number, _)| *number <= safe_through) {
            self.safe = Some(offset);
        }
        self.safe.filter(|_| self.safe != self.committed)
    }

    /// Records that the group has accepted one of the source's commits.
    pub fn commit(&mut self, offset: Option<i64>) {
        self.committed = offset;
        self.position.ignored_commit = None;
    }
}
