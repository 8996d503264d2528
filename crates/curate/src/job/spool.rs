//! The documents that are still alive between two passes, in a form that is quick to read at any offset.
//!
//! A record is seven little-endian `u32`s, which are the text's slot and the lengths of six parts, and
//! then the parts. The signature is the first, so that it can be read without the text. That part ends with the size of
//! the text as it was read, a `u32` that the first release did not write. A conversation has no slot, and its text
//! follows from its record, so the name of its field stands in the text's place.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tokenloom_base::Result;

use super::plan::{Plan, Task};
use crate::Document;
use crate::dedup::Id;
use crate::dedup::fuzzy::{Lookup, Signature};
use crate::document::Shape;

pub const HEADER_BYTES: usize = 28;
const OFFSET_BITS: u32 = 43;
const NO_SLOT: u32 = u32::MAX;
const MAX_OPEN_FILES: usize = 16;

pub fn id_of(task: usize, offset: u64) -> Id {
    (task as u64) << OFFSET_BITS | offset
}

/// The task and the offset.
pub fn place_of(id: Id) -> (usize, u64) {
    ((id >> OFFSET_BITS) as usize, id % (1 << OFFSET_BITS))
}

pub fn ids_of(task: usize) -> RangeInclusive<Id> {
    id_of(task, 0)..=id_of(task + 1, 0) - 1
}

/// A document, and where it came from.
pub struct Item {
    pub document: Document,
    /// Its file and line.
    pub source: String,
    /// What reports count it under.
    pub group: String,
    /// The size of its text before any stage.
    pub read_bytes: Option<u64>,
}

impl Item {
    /// How other documents refer to this one.
    pub fn name(&self) -> String {
        let id = self.document.field("id").map(|id| id.as_str().map_or_else(|| id.to_string(), Into::into));
        match id.or_else(|| self.document.url()).filter(|id| *id != self.source) {
            Some(id) => format!("{} ({id})", self.source),
            None => self.source.clone(),
        }
    }

    pub fn encode(&self, signature: Option<&Signature>, out: &mut Vec<u8>) {
        let Document { text, record, shape, language } = &self.document;
        let (slot, text) = match shape {
            Shape::Text(slot) => (*slot, &text[..]),
            Shape::Chat(conversation) => {
                (NO_SLOT as usize, conversation.field.as_deref().unwrap_or_default())
            }
        };
        let signature = signature.map(|bins| bins.map(u16::to_le));
        let signature = signature.as_ref().map_or(&[][..], |bins| bytemuck::cast_slice(bins));
        let size = self.read_bytes.and_then(|size| u32::try_from(size).ok()).map(u32::to_le_bytes);
        let first = [signature, size.as_slice().as_flattened()].concat();
        let texts = [&self.source[..], &self.group, language.as_deref().unwrap_or_default(), record, text];
        let parts = || [&first[..]].into_iter().chain(texts.map(str::as_bytes));
        [slot]
            .into_iter()
            .chain(parts().map(<[u8]>::len))
            .for_each(|number| out.extend((number as u32).to_le_bytes()));
        parts().for_each(|part| out.extend_from_slice(part));
    }

    /// The record at the reader's position, and its size.
    pub fn read(reader: &mut impl Read) -> io::Result<(Self, u64)> {
        let mut header = [0_u32; HEADER_BYTES / 4];
        reader.read_exact(bytemuck::cast_slice_mut(&mut header))?;
        let [slot, lengths @ ..] = header.map(u32::from_le);
        let [first, parts @ ..] = lengths.map(|length| {
            let mut bytes = vec![0; length as usize];
            reader.read_exact(&mut bytes).map(|()| bytes)
        });
        let size = <[u8; 4]>::try_from(first?.chunks_exact(size_of::<Signature>()).remainder());
        let read_bytes = size.ok().map(|size| u32::from_le_bytes(size).into());
        let [source, group, language, record, text] =
            parts.map(|bytes| String::from_utf8(bytes?).map_err(io::Error::other));
        let language = Some(language?).filter(|code| !code.is_empty());
        let document = match (slot, text?) {
            (NO_SLOT, field) => {
                let chat = Document::whole_chat(record?, Some(&field[..]).filter(|field| !field.is_empty()));
                Document { language, ..chat.map_err(io::Error::other)? }
            }
            (_, text) => Document { text, record: record?, shape: Shape::Text(slot as usize), language },
        };
        Ok((
            Self { document, source: source?, group: group?, read_bytes },
            HEADER_BYTES as u64 + lengths.map(u64::from).iter().sum::<u64>(),
        ))
    }
}

/// Looks documents up among the spools of one pass.
pub struct Spools {
    plan: Arc<Plan>,
    phase: usize,
    open: HashMap<usize, File>,
}

impl Spools {
    pub fn new(plan: &Arc<Plan>, pass: usize) -> Self {
        Self { plan: Arc::clone(plan), phase: plan.passes[pass].phase, open: HashMap::new() }
    }

    fn read<T>(&mut self, id: Id, skip: usize, read: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let (index, offset) = place_of(id);
        let path = || self.plan.path(Task { phase: self.phase, index }, "spool");
        let found = self.open.remove(&index).map_or_else(|| File::open(path()), Ok).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset + skip as u64))?;
            Ok((read(&mut file)?, file))
        });
        let (found, file) = found.map_err(|cause| self.plan.damaged(&path(), &cause))?;
        if self.open.len() == MAX_OPEN_FILES {
            self.open.clear();
        }
        self.open.insert(index, file);
        Ok(found)
    }

    pub fn item(&mut self, id: Id) -> Result<Item> {
        self.read(id, 0, |file| Ok(Item::read(&mut io::BufReader::with_capacity(4096, file))?.0))
    }
}

impl Lookup for Spools {
    fn document(&mut self, id: Id) -> Result<Document> {
        Ok(self.item(id)?.document)
    }

    fn signature(&mut self, id: Id) -> Result<Signature> {
        let mut bins: Signature = bytemuck::Zeroable::zeroed();
        self.read(id, HEADER_BYTES, |file| file.read_exact(bytemuck::cast_slice_mut(&mut bins)))?;
        Ok(bins.map(u16::from_le))
    }
}

#[test]
fn a_record_of_the_first_release_has_no_size_as_read() {
    let header = [8_u32, 0, 3, 1, 0, 13, 2].map(u32::to_le_bytes).concat();
    let (item, size) = Item::read(&mut &[&header[..], b"a:1a{\"text\":null}hi"].concat()[..]).unwrap();
    assert_eq!((item.document.to_json().as_str(), item.read_bytes, size), (r#"{"text":"hi"}"#, None, 47));
}
