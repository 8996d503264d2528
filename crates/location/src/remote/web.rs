//! Files on any HTTP server, which may ignore ranges, and need not name a size or a version.

use std::io::Read;

use super::http::{Call, header, refusal};
use crate::download::{Meta, Reply, Span};
use crate::object::{Listing, Service};
use crate::retry::Failure;
use crate::url::{Host, Url};

pub struct Web;

impl Service for Web {
    /// It asks for one byte, since a signed URL is valid for GET alone.
    fn head(&self, url: &Url) -> Result<Meta, Failure> {
        let reply = match self.get(url, None, Span { start: 0, end: Some(1) }) {
            // It has no first byte.
            Err(failure) if failure.status == Some(416) => self.get(url, None, Span { start: 0, end: None }),
            reply => reply,
        };
        let Reply { meta, span, body } = reply?;
        if span.end == Some(1) {
            // So that the connection can be used again.
            let _ = body.take(2).read_to_end(&mut Vec::new());
        }
        Ok(meta)
    }

    fn get(&self, url: &Url, _: Option<&Meta>, span: Span) -> Result<Reply, Failure> {
        let Host::Web { user, query } = &url.host else { unreachable!("each host has its own service") };
        let root = url.root.replacen("://", &format!("://{user}"), 1);
        get(Call::get(&format!("{root}/{}{query}", url.key)), span)
    }

    fn list(&self, _: &Url, _: &str, _: bool) -> Result<Listing, Failure> {
        Err(Failure::new("an HTTP server cannot be listed; name each file"))
    }
}

pub fn get(mut call: Call, Span { start, end }: Span) -> Result<Reply, Failure> {
    if start > 0 || end.is_some() {
        let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
        call.headers.push(("range", format!("bytes={start}-{last}")));
    }
    call.send(|answer| {
        let header = |name| header(answer.headers(), name);
        let (span, size_bytes) = match answer.status().as_u16() {
            200 => {
                let size_bytes = answer.body().content_length();
                (Span { start: 0, end: size_bytes }, size_bytes)
            }
            206 => header("content-range")
                .and_then(content_range)
                .ok_or_else(|| Failure::new("the server sends a part, and does not say which"))?,
            _ => return Err(refusal(answer)),
        };
        let tag = header("etag").or(header("last-modified")).unwrap_or_default().into();
        let meta = Meta { size_bytes, tag, commit: None };
        Ok(Reply { meta, span, body: Box::new(answer.into_body().into_reader()) })
    })
}

/// `bytes 0-99/1234`, or with `*` for a size that is not known.
fn content_range(value: &str) -> Option<(Span, Option<u64>)> {
    let (range, size) = value.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let end = last.parse::<u64>().ok()?.checked_add(1)?;
    Some((Span { start: first.parse().ok()?, end: Some(end) }, size.parse().ok()))
}
