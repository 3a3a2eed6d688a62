//! An open file that can tell whether it has been written to since. Renaming or deleting it is no change.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use crate::error::{ErrorKind, Result};
use crate::mapping::uncached;

#[derive(Debug)]
pub(crate) struct OpenFile {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    opened: Stamp,
    /// The same file for direct reads, once an [`UncachedReader`] has asked.
    direct: OnceLock<Option<File>>,
}

/// A file's length, and the time of its last write.
type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl OpenFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let io = |error| ErrorKind::Io(error).at(path);
        // Opening a named pipe would block, so look before opening.
        if !fs::metadata(path).map_err(io)?.is_file() {
            return Err(ErrorKind::wrong_format("not a regular file", "save the model to disk first").at(path));
        }
        File::open(path).and_then(|file| Self::new(path, file)).map_err(io)
    }

    pub(crate) fn new(path: &Path, file: File) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), opened: stamp(&file)?, file, direct: OnceLock::new() })
    }

    pub(crate) fn open_direct(&self) {
        self.direct.get_or_init(|| uncached::reopen(&self.file));
    }

    /// Reads `bytes` into some part of `buffer`, which has the [slack](UncachedReader::SLACK), and says which.
    pub(crate) fn read_uncached(&self, bytes: Range<usize>, buffer: &mut [u8]) -> io::Result<Range<usize>> {
        if let Some(Some(direct)) = self.direct.get() {
            return uncached::read_direct(direct, bytes, buffer);
        }
        self.read_at(bytes.start as u64, &mut buffer[..bytes.len()])?;
        uncached::evict(&self.file, bytes.clone());
        Ok(0..bytes.len())
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        let now = stamp(&self.file).map_err(|error| ErrorKind::Io(error).at(&self.path))?;
        if now == self.opened { Ok(()) } else { Err(ErrorKind::Changed.at(&self.path)) }
    }

    #[cfg(unix)]
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, out, offset)
    }

    #[cfg(windows)]
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let mut done = 0;
        while done < out.len() {
            match std::os::windows::fs::FileExt::seek_read(&self.file, &mut out[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}

/// Reads parts of one tensor from its file, without mapping them. It outlives its [`Checkpoint`](crate::Checkpoint).
#[derive(Clone, Debug)]
pub struct TensorReader {
    pub(crate) file: Arc<OpenFile>,
    /// Where the tensor lies in the file.
    pub(crate) bytes: Range<usize>,
}

impl TensorReader {
    /// Fills `out` with the tensor's bytes from `offset` on. It allocates only to fail, as it does once the file has
    /// been rewritten or cut.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.checked(offset, out.len(), |bytes| self.file.read_at(bytes.start as u64, out))
    }

    /// A reader of the same tensor that takes no room in the page cache.
    pub fn uncached(self) -> UncachedReader {
        self.file.open_direct();
        UncachedReader(self)
    }

    /// Calls `read` with the place in the file of some of the tensor's bytes. A write stamps the file before it alters a
    /// byte, so looking afterwards finds any that could have spoiled the read.
    fn checked<T>(&self, offset: usize, len: usize, read: impl FnOnce(Range<usize>) -> io::Result<T>) -> Result<T> {
        let read = match offset.checked_add(len) {
            Some(end) if end <= self.bytes.len() => read(self.bytes.start + offset..self.bytes.start + end),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "a read goes past the end of its tensor")),
        };
        self.file.check_unchanged()?;
        read.map_err(|error| ErrorKind::Io(error).at(&self.file.path))
    }
}

/// Reads parts of one tensor past the page cache, or else drops them from it afterwards. That needs Linux; elsewhere its
/// reads are ordinary ones.
#[derive(Clone, Debug)]
pub struct UncachedReader(TensorReader);

impl UncachedReader {
    /// How much longer than the bytes to be read a buffer must be, so that the read can be aligned.
    pub const SLACK: usize = 3 * uncached::ALIGNMENT;

    /// Reads `bytes` of the tensor into some part of `buffer`, and returns that part. It fails, and allocates, only as
    /// [`TensorReader::read_at`] does.
    ///
    /// # Panics
    /// If `buffer` lacks the [`SLACK`](Self::SLACK).
    pub fn read<'a>(&self, bytes: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        assert!(buffer.len().checked_sub(bytes.len()) >= Some(Self::SLACK), "the buffer is too short");
        let file = &self.0.file;
        let filled = self.0.checked(bytes.start, bytes.len(), |bytes| file.read_uncached(bytes, buffer))?;
        Ok(&buffer[filled])
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn uncached_reads_give_the_bytes_at_any_alignment_with_and_without_direct_io() {
        let data: Vec<u8> = (0..30_011u32).map(|index| (index % 251) as u8).collect();
        let mut stored = tempfile::NamedTempFile::new().unwrap();
        stored.write_all(&data).unwrap();
        let readers = [true, false].map(|direct| {
            let file = Arc::new(OpenFile::open(stored.path()).unwrap());
            if !direct {
                file.direct.set(None).unwrap();
            }
            TensorReader { file, bytes: 100..data.len() }.uncached()
        });
        for reader in &readers {
            for (shift, bytes) in [0..1, 3996..8092, 3995..8093, 1..29_911, 29_910..29_911].into_iter().enumerate() {
                let mut buffer = vec![0; shift + bytes.len() + UncachedReader::SLACK];
                assert_eq!(reader.read(bytes.clone(), &mut buffer[shift..]).unwrap(), &data[100..][bytes]);
            }
            assert!(reader.read(29_911..29_912, &mut [0; 20_000]).unwrap_err().to_string().contains("past the end"));
        }
        stored.as_file().set_len(200).unwrap();
        for reader in &readers {
            assert!(matches!(reader.read(0..5000, &mut [0; 20_000]).unwrap_err().kind(), ErrorKind::Changed));
        }
    }
}
