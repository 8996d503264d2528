//! A folder in a bucket, as one plan sees it. Beside the result it holds, until the commit:
//!
//! | | |
//! |---|---|
//! | `.unfinished/plan` | the claim of the plan that is writing |
//! | `.unfinished/CLAIM/` | that plan's work |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::path::Path;

use tokenloom_base::error::OnFile;
use tokenloom_base::{Error, Result};

use super::CLAIM_FILE;
use crate::Location;
use crate::object::Service;
use crate::remote::bucket::{Buckets, write};
use crate::retry::Failure;
use crate::url::Url;

const WORK_FOLDER: &str = ".unfinished/";

pub struct Prefix<'a> {
    pub url: &'a Url,
    claim: &'a str,
    /// Each object's size, by its name below the folder, as last listed or written from here.
    pub sizes: BTreeMap<String, u64>,
    /// As last read.
    claimant: Option<String>,
}

impl<'a> Prefix<'a> {
    pub fn new(url: &'a Url, claim: &'a str) -> Self {
        Self { url, claim, sizes: BTreeMap::new(), claimant: None }
    }

    /// The claim is read last, since it is written before all that it accounts for.
    pub fn list(&mut self) -> Result<()> {
        let (listing, prefix) =
            (Buckets.list(self.url, "", true).map_err(self.failed("list", ""))?, self.url.prefix());
        let files = listing.files.into_iter();
        self.sizes = files
            .filter_map(|(key, meta)| Some((key.strip_prefix(&prefix)?.into(), meta.size_bytes?)))
            .collect();
        self.read_claim()
    }

    pub fn read_claim(&mut self) -> Result<()> {
        self.claimant = match self.location(CLAIM_FILE).read_text() {
            Err(error) if error.io_kind() == Some(NotFound) => None,
            text => Some(text?),
        };
        Ok(())
    }

    pub fn is_claimed(&self) -> bool {
        self.claimant.as_deref() == Some(self.claim)
    }

    pub fn is_under_way(&self) -> bool {
        self.claimant.is_some()
    }

    /// Drops another plan's work, or tries to be the first. [`is_claimed`](Self::is_claimed) then says who won.
    pub fn claim(&mut self) -> Result<()> {
        let (url, own) = (self.url.join(CLAIM_FILE), self.work(""));
        match self.claimant {
            None => write::put_if_absent(&url, self.claim).map_err(self.failed("write", ""))?,
            Some(_) => {
                self.remove_where(|name| {
                    name.starts_with(WORK_FOLDER) && !name.starts_with(&own) && name != CLAIM_FILE
                })?;
                self.put(CLAIM_FILE, self.claim)?;
            }
        }
        self.read_claim()
    }

    /// Removes all work, of which `last` goes with the claim.
    pub fn release(&mut self, last: &str) -> Result<()> {
        self.remove_where(|name| name.starts_with(WORK_FOLDER) && name != last && name != CLAIM_FILE)?;
        self.claimant = None;
        self.remove(&[last.into(), CLAIM_FILE.into()])
    }

    /// The name of a file of this plan's work.
    pub fn work(&self, name: &str) -> String {
        format!("{WORK_FOLDER}{}/{name}", self.claim)
    }

    pub fn has(&self, name: &str) -> bool {
        self.sizes.contains_key(name)
    }

    pub fn location(&self, name: &str) -> Location {
        self.url.join(name).into()
    }

    pub fn put(&mut self, name: &str, text: &str) -> Result<()> {
        write::put(&self.url.join(name), text.to_owned()).map_err(self.failed("write", name))?;
        self.sizes.insert(name.into(), text.len() as u64);
        Ok(())
    }

    /// Returns what to add to `sizes`.
    pub fn upload(&self, path: &Path, name: &str) -> Result<(String, u64)> {
        let file = File::open(path).on("read", path)?;
        write::upload(&self.url.join(name), &file).map_err(self.failed("write", name))?;
        Ok((name.into(), file.metadata().on("read", path)?.len()))
    }

    pub fn download(&self, name: &str, path: &Path) -> Result<()> {
        let (from, mut to) = (self.location(name), File::create(path).on("write", path)?);
        let copied = from.open().and_then(|mut reader| std::io::copy(&mut reader, &mut to));
        copied.map(drop).map_err(|cause| from.failed("read", &cause))
    }

    pub fn copy(&self, from: &str, to: &str) -> Result<()> {
        let size_bytes = self.sizes.get(from).copied().unwrap_or(0);
        write::copy(&self.url.join(from), &self.url.join(to), size_bytes).map_err(self.failed("write", to))
    }

    pub fn remove_where(&mut self, is_doomed: impl Fn(&str) -> bool) -> Result<()> {
        self.remove(&self.sizes.keys().filter(|name| is_doomed(name)).cloned().collect::<Vec<_>>())
    }

    pub fn remove(&mut self, names: &[String]) -> Result<()> {
        write::remove(self.url, names).map_err(self.failed("remove files from", ""))?;
        names.iter().for_each(|name| _ = self.sizes.remove(name));
        Ok(())
    }

    fn failed(&self, verb: &'static str, name: &str) -> impl FnOnce(Failure) -> Error + use<> {
        let location = self.location(name);
        move |failure| location.failed(verb, &failure.into())
    }
}
