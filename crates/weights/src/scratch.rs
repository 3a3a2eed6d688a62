//! A file without a name, for weights that are converted as they load and then do not fit in memory.
//!
//! No other process can find it, and the system frees it once its last reader is gone, however the process ends.

use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::UncachedReader;
use crate::error::{ErrorKind, Result};
use crate::file::OpenFile;
use crate::mapping::uncached;

/// A temporary file that takes no room in the page cache.
#[derive(Debug)]
pub struct ScratchFile {
    file: Arc<OpenFile>,
    len: usize,
}

impl ScratchFile {
    /// An empty one in `folder`, which errors then name.
    pub fn create(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).and_then(|file| OpenFile::new(folder, file));
        Ok(Self { file: Arc::new(file.map_err(|error| ErrorKind::Io(error).at(folder))?), len: 0 })
    }

    /// Writes `bytes` to the disk, and gives a way to read them again.
    pub fn append(&mut self, bytes: &[u8]) -> Result<ScratchReader> {
        let (start, mut file) = (self.len.next_multiple_of(uncached::ALIGNMENT), &self.file.file);
        // Only pages that are on the disk can be dropped.
        let written = file.seek(SeekFrom::Start(start as u64)).and_then(|_| file.write_all(bytes));
        written.and_then(|()| file.sync_data()).map_err(|error| ErrorKind::Io(error).at(&self.file.path))?;
        self.len = start + bytes.len();
        uncached::evict(file, start..self.len);
        self.file.open_direct();
        Ok(ScratchReader { file: self.file.clone(), bytes: start..self.len })
    }
}

/// Reads some bytes of a [`ScratchFile`], which it keeps alive.
#[derive(Clone, Debug)]
pub struct ScratchReader {
    file: Arc<OpenFile>,
    bytes: Range<usize>,
}

impl ScratchReader {
    /// As [`UncachedReader::read`].
    ///
    /// # Panics
    /// If `buffer` lacks the [`SLACK`](UncachedReader::SLACK).
    pub fn read<'a>(&self, bytes: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        assert!(buffer.len().checked_sub(bytes.len()) >= Some(UncachedReader::SLACK), "the buffer is too short");
        let filled = if bytes.start <= bytes.end && bytes.end <= self.bytes.len() {
            self.file.read_uncached(self.bytes.start + bytes.start..self.bytes.start + bytes.end, buffer)
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidInput, "a read goes past what was written"))
        };
        Ok(&buffer[filled.map_err(|error| ErrorKind::Io(error).at(&self.file.path))?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_no_name_and_gives_back_what_was_written() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = ScratchFile::create(folder.path()).unwrap();
        let parts = [5000u32, 1, 9000].map(|len| (0..len).map(|index| (index * len % 251) as u8).collect::<Vec<_>>());
        let readers = parts.each_ref().map(|part| file.append(part).unwrap());
        drop(file);
        let buffer = &mut [0; 9001 + UncachedReader::SLACK];
        for (part, reader) in parts.iter().zip(readers) {
            assert_eq!(reader.read(part.len() / 3..part.len(), buffer).unwrap(), &part[part.len() / 3..]);
            assert!(reader.read(0..part.len() + 1, buffer).is_err());
        }
        assert!(!cfg!(unix) || folder.path().read_dir().unwrap().next().is_none());
        assert!(ScratchFile::create(&folder.path().join("absent")).unwrap_err().to_string().contains("absent"));
    }
}
