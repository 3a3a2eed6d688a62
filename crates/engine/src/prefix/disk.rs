//! Pages on disk, under a size limit. The index is in memory, and a thread of its own changes the files, in order.
//!
//! The index may name an entry that is missing or damaged. Reading it is a miss, which corrects the index.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use corewise_kernels::PAGE_POSITIONS;
use corewise_runtime::KvPage;
use xxhash_rust::xxh3::Xxh3;

use super::entry;
use super::folder::Folder;
use super::tree::{Id, Key, Path, Tree};
use crate::{Error, Model, Result};

/// Where warnings go.
pub(crate) type Warn = Arc<dyn Fn(&str) + Send + Sync>;

enum Job {
    Write(Key, KvPage),
    Touch(Vec<Id>),
    Remove(Id),
    /// Dropping the sender tells that the jobs before it are done.
    Notify(Sender<()>),
    Stop,
}

pub(crate) struct Disk {
    folder: Arc<Folder>,
    /// The sizes of the entries. Those of other models have other roots, so they are never found, only evicted.
    index: Tree<u64>,
    bytes: u64,
    limit: u64,
    /// As long as an entry.
    buffer: Vec<u8>,
    jobs: Sender<Job>,
    unwritten: Receiver<Id>,
    writer: Option<JoinHandle<()>>,
}

impl Disk {
    pub(crate) fn open(path: &std::path::Path, limit: u64, model: &Model, warn: Warn) -> Result<Self> {
        Self::open_for(path, limit, model.kv_pool().page_bytes(), || fingerprint(model), warn)
    }

    /// `root` may read every weight, so it is called only once the folder has proved usable.
    pub(super) fn open_for(
        path: &std::path::Path,
        limit: u64,
        page_bytes: usize,
        root: impl FnOnce() -> Id,
        warn: Warn,
    ) -> Result<Self> {
        let refuse = |problem: String| Error::CacheFolder { path: path.to_owned(), problem };
        let buffer = vec![0; page_bytes + entry::OVERHEAD];
        let fits = limit >= buffer.len() as u64;
        crate::error::require(fits, "the disk cache's size", crate::Bytes(limit), "at least that of one page")?;
        let folder = Arc::new(Folder::open(path).map_err(|error| refuse(error.to_string()))?);
        let (mut index, mut bytes) = (Tree::new(root()), 0);
        for (key, size) in folder.scan().map_err(|error| refuse(error.to_string()))? {
            index.insert(key, size);
            bytes += size;
        }
        let ((jobs, queue), (failures, unwritten), shared) = (mpsc::channel(), mpsc::channel(), folder.clone());
        let writer = thread::Builder::new().name("corewise-disk".into());
        let writer = writer.spawn(move || work(&shared, queue, &failures, &*warn)).map_err(Error::Thread)?;
        let mut disk = Self { folder, index, bytes, limit, buffer, jobs, unwritten, writer: Some(writer) };
        disk.shrink();
        Ok(disk)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn find(&mut self, tokens: &[u32]) -> Path {
        self.index.find(tokens)
    }

    pub(super) fn read(&mut self, id: Id) -> Option<&[u8]> {
        let Some(len) = self.folder.read(id, &mut self.buffer).map(<[u8]>::len) else {
            self.remove(id);
            return None;
        };
        Some(&self.buffer[entry::HEADER_BYTES..][..len])
    }

    /// Has the pages that are new written. Of a sequence larger than the limit, the start is kept.
    pub(super) fn store(&mut self, tokens: &[u32], pages: &[KvPage]) {
        while let Ok(id) = self.unwritten.try_recv() {
            self.remove(id);
        }
        let size = self.buffer.len() as u64;
        let most = (self.limit / size).min(pages.len() as u64) as usize;
        let growth = self.index.extend(&tokens[..tokens.len().min(most * PAGE_POSITIONS)], |_| size);
        self.bytes += size * growth.added.len() as u64;
        for (id, size) in growth.replaced {
            self.bytes -= size;
            self.send(Job::Remove(id));
        }
        self.shrink();
        for (depth, key) in growth.added {
            self.send(Job::Write(key, pages[depth].clone()));
        }
        self.send(Job::Touch(growth.path));
    }

    /// Waits until the writer holds no page.
    pub(super) fn flush(&self) {
        let (done, wait) = mpsc::channel();
        self.send(Job::Notify(done));
        let _ = wait.recv();
    }

    fn shrink(&mut self) {
        while self.bytes > self.limit {
            let Some((id, _)) = self.index.oldest().next() else { break };
            self.remove(id);
        }
    }

    fn remove(&mut self, id: Id) {
        self.bytes -= self.index.remove(id).unwrap_or(0);
        self.send(Job::Remove(id));
    }

    /// Were the writer gone, its entries would be misses.
    fn send(&self, job: Job) {
        let _ = self.jobs.send(job);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.send(Job::Stop);
        let _ = self.writer.take().map(JoinHandle::join);
    }
}

fn work(folder: &Folder, jobs: Receiver<Job>, unwritten: &Sender<Id>, warn: &dyn Fn(&str)) {
    let mut failing = false;
    for job in jobs {
        match job {
            Job::Write(key, page) => {
                let outcome = folder.write(&key, page.bytes());
                if let Err(error) = &outcome {
                    let _ = unwritten.send(key.id());
                    if !failing {
                        let path = folder.path.display();
                        warn(&format!("cannot write to {path}: {error}; new prefixes are cached in memory only"));
                    }
                }
                failing = outcome.is_err();
            }
            Job::Touch(path) => {
                let now = SystemTime::now();
                path.iter().zip(0..).for_each(|(&id, depth)| folder.touch(id, now - Duration::from_micros(depth)));
            }
            Job::Remove(id) => folder.remove(id),
            Job::Notify(done) => drop(done),
            Job::Stop => break,
        }
    }
}

/// A hash of all that decides the bytes of a page, its tokens aside. The weights are hashed as they are held, which
/// covers quantising on load, and the graph covers settings such as the RoPE frequencies.
fn fingerprint(model: &Model) -> Id {
    let (isa, kv_type, graph) = (model.isa(), model.settings.kv_type, &model.graph);
    let version = corewise_kernels::VERSION;
    let mut hash = Xxh3::new();
    hash.update(format!("{version} {isa} {kv_type} {graph:?}").as_bytes());
    model.weights.contents().for_each(|tensor| hash.update(tensor));
    hash.digest128()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have such files, so never change these bytes: a new version gets a test of its own. The name and the
    /// checksum were computed with the C library, xxHash 0.8.1.
    #[test]
    fn an_entry_of_version_1_is_found_and_read() {
        let fields: [&[u8]; 8] = [
            b"CWKV",
            b"\x01\x00\x00\x00",
            b"\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f",
            b"\x03\x00\x00\x00",
            b"\x01\x00\x00\x00\x02\x03\x00\x00\x04\x05\x06\x00",
            &[0; 244],
            b"one page",
            b"\x4c\x2e\x92\xdb\x73\xf3\x9d\xde\xf0\xe6\x2b\x90\x28\xe5\x0b\xc9",
        ];
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("062f948e7664bcbd1c6d19c8db0a09a9.kv"), fields.concat()).unwrap();

        let root = || 0x0f0e_0d0c_0b0a_0908_0706_0504_0302_0100;
        let mut disk = Disk::open_for(folder.path(), 1 << 20, 8, root, Arc::new(|_| ())).unwrap();
        let path = disk.find(&[1, 0x0302, 0x06_0504, 7]);
        assert_eq!((path.len, disk.bytes()), (3, 308));
        assert_eq!(disk.read(path.ids[0]), Some(&b"one page"[..]));
    }
}
