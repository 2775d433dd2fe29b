//! Reads a run. A cursor keeps its last block, so reading in order costs one read for each block.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::run::Run;
use crate::varint;

pub(crate) struct Cursor {
    run: Arc<Run>,
    /// The number of the block in `bytes`.
    block: Option<usize>,
    bytes: Vec<u8>,
    /// The key and the value of each entry, as ranges of `bytes`.
    entries: Vec<(Range<usize>, Option<Range<usize>>)>,
    /// An index into `entries`. Any other value means that the cursor has left the run.
    position: usize,
}

impl Cursor {
    pub fn new(run: Arc<Run>) -> Cursor {
        Cursor { run, block: None, bytes: Vec::new(), entries: Vec::new(), position: 0 }
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    fn load(&mut self, block: usize) -> io::Result<()> {
        if self.block == Some(block) || block >= self.run.blocks() {
            return Ok(());
        }
        self.block = None;
        self.entries.clear();
        self.run.read_block(block, &mut self.bytes)?;
        let (size, mut rest) = (self.bytes.len(), &self.bytes[..]);
        let range = |rest: &mut &[u8]| {
            let length = varint::take_bytes(rest)?.len();
            Some(size - rest.len() - length..size - rest.len())
        };
        while !rest.is_empty() {
            let mut entry = || {
                let key = range(&mut rest)?;
                Some((key, if *rest.split_off_first()? == 0 { None } else { Some(range(&mut rest)?) }))
            };
            self.entries.push(entry().ok_or_else(|| self.run.damaged())?);
        }
        self.block = Some(block);
        Ok(())
    }

    /// The sortable key, and the value unless the entry is a tombstone.
    #[inline]
    pub fn entry(&self) -> Option<(&[u8], Option<&[u8]>)> {
        let (key, value) = self.entries.get(self.position)?;
        Some((&self.bytes[key.clone()], value.clone().map(|value| &self.bytes[value])))
    }

    /// Moves to the first entry of the key's block that is not before the key, which may be none.
    fn seek_in_block(&mut self, sortable: &[u8]) -> io::Result<()> {
        self.load(self.run.block_of(sortable))?;
        self.position = self.entries.partition_point(|(key, _)| &self.bytes[key.clone()] < sortable);
        Ok(())
    }

    /// Moves to this key, and returns whether the run has it.
    pub fn find(&mut self, sortable: &[u8]) -> io::Result<bool> {
        self.seek_in_block(sortable)?;
        Ok(self.entry().is_some_and(|(key, _)| key == sortable))
    }

    /// Moves to the first entry at or after the key.
    pub fn seek(&mut self, sortable: &[u8]) -> io::Result<()> {
        self.seek_in_block(sortable)?;
        self.leave_finished_block()
    }

    /// Moves to the last entry before the key.
    pub fn seek_before(&mut self, sortable: &[u8]) -> io::Result<()> {
        self.seek_in_block(sortable)?;
        if let Some(block) = self.block.and_then(|block| block.checked_sub(1)).filter(|_| self.position == 0) {
            self.load(block)?;
            self.position = self.entries.len();
        }
        self.position = self.position.wrapping_sub(1);
        Ok(())
    }

    pub fn advance(&mut self) -> io::Result<()> {
        self.position += 1;
        self.leave_finished_block()
    }

    fn leave_finished_block(&mut self) -> io::Result<()> {
        if let Some(block) =
            self.block.filter(|block| self.position == self.entries.len() && block + 1 < self.run.blocks())
        {
            self.load(block + 1)?;
            self.position = 0;
        }
        Ok(())
    }
}
