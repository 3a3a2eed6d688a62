//! Fetches a model's files from the Hugging Face Hub. They all come from one commit, and a revision that already stands
//! for another moves to it only once they are all there.

mod http;
mod hub;
mod probe;
mod retry;
mod store;
mod support;
mod transfer;

use std::fmt::Display;
use std::path::PathBuf;

use http::Client;
use hub::{Hub, Listing};
use retry::{Backoff, Fault, RETRIES};
use transfer::{Transfer, unwritable};

use super::cache::{Cache, Scrutiny};
use super::name::{Repo, is_weights};
use super::select::select;
use super::{Failure, Purpose, Source};

pub(super) fn fetch(
    source: &Source,
    repo: &Repo,
    cache: &Cache,
    scrutiny: Scrutiny,
    purpose: Purpose,
) -> Result<PathBuf, Failure> {
    let hub = Hub { client: Client::new().map_err(Failure::Unlisted)?, repo };
    let present =
        list(source, &hub, purpose == Purpose::Confirm).map_err(|fault| Failure::Unlisted(fault.explain()))?;
    match cached_listing(repo, cache).filter(|kept| purpose != Purpose::Update && kept.commit != present.commit) {
        Some(kept) => fetch_commit(source, &hub, cache, scrutiny, kept).map_err(|failure| match failure {
            Failure::Refused(problem) => Failure::Refused(problem + "; `corewise pull` takes the newer commit instead"),
            failure => failure,
        }),
        None => {
            let commit = present.commit.clone();
            fetch_commit(source, &hub, cache, scrutiny, present)
                .inspect(|_| _ = cache.write_reference(&repo.revision, &commit))
        }
    }
}

/// The commit at which the cache holds some of the revision's weights, if the wanted model is there too. Moving the
/// revision to another would change a model unasked, or leave its files without their name.
fn cached_listing(repo: &Repo, cache: &Cache) -> Option<Listing> {
    let snapshot = cache.snapshot_of(&repo.revision)?;
    let files = cache.listing(&snapshot)?;
    let has_weights = files.iter().any(|file| is_weights(file) && snapshot.has(file));
    (has_weights && select(&files, repo.tag.as_deref(), |_| false).is_ok())
        .then_some(Listing { commit: snapshot.commit, files })
}

fn fetch_commit(
    source: &Source,
    hub: &Hub<'_>,
    cache: &Cache,
    scrutiny: Scrutiny,
    Listing { commit, files }: Listing,
) -> Result<PathBuf, Failure> {
    let repo = hub.repo;
    let mut snapshot = cache.snapshot(&commit);
    let selection = select(&files, repo.tag.as_deref(), |file| snapshot.has(file)).map_err(Failure::Refused)?;

    // The listing goes first, so that an interrupted download is known for what it is. A read-only cache that already
    // holds the files still serves; it is merely checked again next time.
    snapshot.listing = Some(files.clone());
    let _ = cache.write_record(&snapshot);
    if cache.snapshot_of(&repo.revision).is_none() {
        let _ = cache.write_reference(&repo.revision, &commit);
    }

    let damaged = snapshot.damaged(&selection, scrutiny);
    let mut queue: Vec<&str> = selection.files().collect();
    queue.sort_by_key(|&file| file != support::CONFIG);
    let lacks_weights = !selection.weights.iter().all(|file| snapshot.has(file));
    for file in queue {
        let is_damaged = damaged.contains(&file);
        if is_damaged && selection.companions.contains(&file) {
            let copy = cache.set_aside(&snapshot, file).map_err(unwritable)?;
            source.notify(format_args!(
                "{file}: the cache's copy is damaged or edited; it is kept as {}",
                copy.display()
            ));
        } else if is_damaged {
            source.notify(format_args!("{file}: the cache's copy is damaged; downloading it again"));
        }
        if is_damaged || !snapshot.has(file) {
            Transfer { source, hub, cache, file }.run(&mut snapshot)?;
        }
        if file == support::CONFIG && lacks_weights {
            support::check_config(source, repo, &snapshot)?;
        }
    }
    Ok(selection.path(&snapshot.path))
}

fn list(source: &Source, hub: &Hub<'_>, is_cached: bool) -> Result<Listing, Fault> {
    // Few reconnections, so that a machine with no network is told so within a second.
    let (retries, reconnections) = if is_cached { (0, 0) } else { (RETRIES, 2) };
    match Backoff::new(source, &hub.repo.to_string()).at_most(retries, reconnections).run(|| hub.list()) {
        Err(Fault::Absent(_)) if hub.repo.tag.is_none() => probe::list(source, hub),
        listing => listing,
    }
}

impl Source {
    fn notify(&self, notice: impl Display) {
        if let Some(notices) = &self.notices {
            notices(&notice.to_string());
        }
    }
}
