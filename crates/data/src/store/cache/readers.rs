//! How the processes that share a cache know what each other needs.
//!
//! A reader keeps a locked file in the folder, which lists the files that it wants and how soon. Its lock ends with its
//! process, however that ends. All of this is read and written under the folder's lock.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokenloom_base::Result;
use tokenloom_base::error::OnFile;
use tokenloom_base::files::{names_in, remove};

use super::folder::{Folder, Locked};

/// The room that a reader cannot do without. Readers of one order share the room of the lanes that they share.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// What tells its store and its order from others.
    pub order: String,
    pub lanes: Vec<u64>,
    pub lane_bytes: u64,
    pub store_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Listed {
    claim: Claim,
    /// Each file's name, and its distance: 0 if it is read now, 1 if it enters a window next, and so on.
    wanted: Vec<(String, u32)>,
}

/// This reader's file.
pub(super) struct Reader {
    file: Locked,
    path: PathBuf,
    claim: Claim,
}

impl Reader {
    pub fn new(folder: &Folder, claim: Claim) -> Result<Self> {
        let (_lock, readers) = (folder.lock()?, folder.readers());
        let made = tempfile::Builder::new().make_in(&readers, |path| std::fs::File::create_new(path));
        let (_, path) =
            made.and_then(|file| file.keep().map_err(|failed| failed.error)).on("write", &readers)?;
        let reader = Self { file: Locked::wait_for(&path)?, path, claim };
        reader.write(Vec::new()).map(|()| reader)
    }

    pub fn write(&self, wanted: Vec<(String, u32)>) -> Result<()> {
        let write = || {
            let text = serde_json::to_vec(&Listed { claim: self.claim.clone(), wanted })?;
            self.file.0.write_all_at(&text, 0)?;
            self.file.0.set_len(text.len() as u64)
        };
        write().on("write", &self.path)
    }
}

/// What the living readers have listed. The others' files are removed.
fn listed(folder: &Folder) -> Result<Vec<Listed>> {
    let mut all = Vec::new();
    for path in names_in(&folder.readers())?.into_iter().map(|name| folder.readers().join(name)) {
        match Locked::try_for(&path)? {
            Ok(_ended) => remove(&path)?,
            // A list only guides eviction, so one that cannot be read is passed over.
            Err(file) => all.extend(serde_json::from_reader(std::io::BufReader::new(file)).ok()),
        }
    }
    Ok(all)
}

/// The least distance at which any reader wants each file.
pub(super) fn distances(folder: &Folder) -> Result<HashMap<String, u32>> {
    let mut least = HashMap::new();
    for (name, distance) in listed(folder)?.into_iter().flat_map(|listed| listed.wanted) {
        least.entry(name).and_modify(|own: &mut u32| *own = distance.min(*own)).or_insert(distance);
    }
    Ok(least)
}

/// The room that all readers together cannot do without.
pub(super) fn claimed_bytes(folder: &Folder) -> Result<u64> {
    let mut orders = HashMap::new();
    for Listed { claim: Claim { order, lanes, lane_bytes, store_bytes }, .. } in listed(folder)? {
        orders.entry((order, lane_bytes, store_bytes)).or_insert_with(BTreeSet::new).extend(lanes);
    }
    let each = orders
        .into_iter()
        .map(|((_, lane, store), lanes)| store.min(lane.saturating_mul(lanes.len() as u64)));
    Ok(each.fold(0, u64::saturating_add))
}
