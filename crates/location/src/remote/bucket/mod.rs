//! S3, Google Cloud Storage and Azure Blob Storage, through `object_store`.

mod client;
mod connector;
pub mod write;

use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStoreExt};
use tokenloom_base::job::concurrently;
use tokenloom_base::pipeline::lock;

use self::client::with_store;
use self::connector::{Streamed, finish};
use crate::download::{Meta, Reply, Span};
use crate::object::{Listing, Service};
use crate::retry::Failure;
use crate::url::{Cloud, Host, Url};

pub struct Buckets;

impl Service for Buckets {
    fn head(&self, url: &Url) -> Result<Meta, Failure> {
        if url.key.is_empty() {
            return Err(Failure::not_found("there is nothing in it"));
        }
        let path = path_of(url)?;
        with_store(url, |store| finish(store.head(&path))).map(|found| meta_of(&found))
    }

    fn get(&self, url: &Url, _: Option<&Meta>, span: Span) -> Result<Reply, Failure> {
        let (path, streamed) = (path_of(url)?, Streamed::default());
        let range = match span {
            Span { start: 0, end: None } => None,
            Span { start, end: None } => Some(GetRange::Offset(start)),
            Span { start, end: Some(end) } => Some(GetRange::Bounded(start..end)),
        };
        let mut options = GetOptions { range, ..GetOptions::default() };
        options.extensions.insert(streamed.clone());
        let found = with_store(url, |store| finish(store.get_opts(&path, options.clone())))?;
        let body = lock(&streamed.0).take().expect("the connector leaves the body of a success");
        let span = Span { start: found.range.start, end: Some(found.range.end) };
        Ok(Reply { meta: meta_of(&found.meta), span, body: Box::new(body.into_reader()) })
    }

    fn list(&self, folder: &Url, start: &str, is_recursive: bool) -> Result<Listing, Failure> {
        let (mut prefix, mut listing) = (folder.prefix() + start, Listing::default());
        // On Azure the library leaves out a blob whose name is the whole prefix.
        if matches!(folder.host, Host::Bucket { cloud: Cloud::Azure, .. }) && !start.is_empty() {
            prefix.pop();
        }
        let prefix = Some(&*prefix).filter(|prefix| !prefix.is_empty());
        let mut options =
            PaginatedListOptions { delimiter: (!is_recursive).then(|| "/".into()), ..Default::default() };
        loop {
            let page = with_store(folder, |store| finish(store.list_paginated(prefix, options.clone())))?;
            listing
                .files
                .extend(page.result.objects.iter().map(|found| (found.location.to_string(), meta_of(found))));
            listing.folders.extend(page.result.common_prefixes.iter().map(Path::to_string));
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                break;
            }
        }
        // A console marks a folder with an empty object, `name/`, and the library lists that as `name`.
        let (empty, mut files): (Vec<_>, _) =
            listing.files.into_iter().partition(|(_, meta)| meta.size_bytes == Some(0));
        let exist = concurrently(&empty, 16, |(key, own)| match self.head(&folder.with_key(key)) {
            Err(failure) if failure.is_not_found() => Ok(false),
            found => found.map(|found| found == *own),
        })?;
        files.extend(empty.into_iter().zip(exist).filter_map(|(file, exists)| exists.then_some(file)));
        Ok(Listing { files, ..listing })
    }
}

fn path_of(url: &Url) -> Result<Path, Failure> {
    Path::parse(&url.key).map_err(|cause| Failure::new(cause.to_string()))
}

fn meta_of(found: &ObjectMeta) -> Meta {
    // Azure puts quotes around a tag in a header, and none in a listing.
    let tag = found.e_tag.as_deref().unwrap_or_default().trim_matches('"').into();
    Meta { size_bytes: Some(found.size), tag, commit: None }
}
