//! Writing to a bucket. An object appears whole or not at all.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutMode, PutPayload};
use tokenloom_base::job::concurrently;

use super::client::with_store;
use super::connector::finish;
use super::path_of;
use crate::retry::{Failure, Retries};
use crate::url::{Cloud, Host, Url};
use crate::{Location, Reader};

/// A larger file is uploaded in parts, of which a failure costs only one.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// S3 copies no more in one request.
const MAX_COPY_BYTES: u64 = 5 << 30;

pub fn put(url: &Url, bytes: impl Into<PutPayload>) -> Result<(), Failure> {
    let (path, payload) = (path_of(url)?, bytes.into());
    with_store(url, |store| finish(store.put(&path, payload.clone()))).map(drop)
}

/// The same, unless there is such an object. A server that knows no conditions replaces it.
pub fn put_if_absent(url: &Url, text: &str) -> Result<(), Failure> {
    let (path, payload) = (path_of(url)?, PutPayload::from(text.to_owned()));
    match with_store(url, |store| finish(store.put_opts(&path, payload.clone(), PutMode::Create.into()))) {
        Err(Failure { status: Some(409 | 412), .. }) => Ok(()),
        Err(Failure { status: Some(501), .. }) => put(url, payload),
        outcome => outcome.map(drop),
    }
}

pub fn upload(url: &Url, file: &File) -> Result<(), Failure> {
    let (path, size) = (path_of(url)?, file.metadata()?.len());
    let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
    let read = |start: u64| -> io::Result<PutPayload> {
        let mut bytes = vec![0; part_bytes.min(size - start) as usize];
        file.read_exact_at(&mut bytes, start).map(|()| bytes.into())
    };
    if size <= part_bytes {
        return put(url, read(0)?);
    }
    let indices = Vec::from_iter(0..size.div_ceil(part_bytes));
    with_store(url, |store| {
        let mut retries = Retries::default();
        loop {
            let id = finish(store.create_multipart(&path))?;
            let send =
                |&index: &u64| finish(store.put_part(&path, &id, index as usize, read(index * part_bytes)?));
            let outcome = concurrently(&indices, PARTS_AT_ONCE, send)
                .map(|parts| finish(store.complete_multipart(&path, &id, parts)));
            if !matches!(outcome, Ok(Ok(_))) {
                let _ = finish(store.abort_multipart(&path, &id));
            }
            match outcome? {
                // If the answer to the last step was lost, the upload is gone when that is tried again.
                Err(failure)
                    if failure.is_not_found() || failure.status.is_none() && !failure.is_transient =>
                {
                    retries.wait(Failure { is_transient: true, ..failure })?;
                }
                outcome => return outcome.map(drop),
            }
        }
    })
}

/// Within one bucket. The server does it if it can.
pub fn copy(from: &Url, to: &Url, size_bytes: u64) -> Result<(), Failure> {
    if size_bytes > MAX_COPY_BYTES {
        return upload(to, &Location::from(from.clone()).open().and_then(Reader::into_file)?);
    }
    let paths = (path_of(from)?, path_of(to)?);
    with_store(to, |store| finish(store.copy(&paths.0, &paths.1)))
}

/// Removes those of the `names` in `folder` that are there.
pub fn remove(folder: &Url, names: &[String]) -> Result<(), Failure> {
    let paths = names.iter().map(|name| path_of(&folder.join(name))).collect::<Result<Vec<_>, _>>()?;
    // Elsewhere a missing object is an error, which would hide those after it.
    let is_s3 = matches!(folder.host, Host::Bucket { cloud: Cloud::Amazon, .. });
    let batches: Vec<_> = paths.chunks(if is_s3 { 1000 } else { 1 }).collect();
    let remove = |batch: &&[_]| {
        let paths = || stream::iter(batch.to_vec()).map(Ok).boxed();
        match with_store(folder, |store| finish(store.delete_stream(paths()).try_collect::<Vec<_>>())) {
            Err(failure) if !failure.is_not_found() => Err(failure),
            _ => Ok(()),
        }
    };
    concurrently(&batches, 16, remove).map(drop)
}
