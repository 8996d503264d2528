//! The `.idx` file of a Megatron-Core indexed dataset, with S sequences in D documents.
//!
//! | offset | bytes | field |
//! |---|---|---|
//! | 0 | 9 | `MMIDIDX` and two zeros |
//! | 9 | 8 | version, 1 |
//! | 17 | 1 | the ids' type |
//! | 18 | 8 | S |
//! | 26 | 8 | D + 1 |
//! | 34 | 4 S | each sequence's length in tokens |
//! | | 8 S | each sequence's start in the `.bin` file, in bytes |
//! | | 8 (D + 1) | each document's first sequence, and then S |
//!
//! The arrays are not aligned, so they are read a value at a time.

use tokenloom_base::files::PendingFile;
use tokenloom_base::{Result, ensure, error};

use super::{Store, ids::Dtype};

pub(super) const MAGIC: &[u8] = b"MMIDIDX\0\0";
const HEADER_BYTES: u64 = 34;
const CODE_I16: u8 = 3;
const CODE_I32: u8 = 4;
const CODE_U16: u8 = 8;
/// Megatron's own tools write uint16 only for vocabularies below this size.
pub(super) const NARROW_VOCABULARY: u64 = 65_500;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub dtype: Dtype,
    pub documents: u64,
    pub tokens: u64,
    pub file_bytes: u64,
    sequences: u64,
}

fn bytes_at<const N: usize>(file: &[u8], at: u64) -> [u8; N] {
    *file[at as usize..].first_chunk().expect("the file's size was checked against its header")
}

impl Header {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let file_bytes = file.len() as u64;
        ensure!(file_bytes >= HEADER_BYTES, Store, "it is cut short, inside its header");
        let [version, sequences, boundaries] = [9, 18, 26].map(|at| u64::from_le_bytes(bytes_at(file, at)));
        ensure!(version == 1, Store, "expected version 1 of Megatron's index, and found {version}");
        let dtype = match file[17] {
            CODE_U16 | CODE_I16 => Dtype::U16,
            CODE_I32 => Dtype::U32,
            code => {
                let name = match code {
                    1 => "uint8",
                    2 => "int8",
                    5 => "int64",
                    6 => "float64",
                    7 => "float32",
                    _ => "unknown",
                };
                return Err(error!(
                    Store,
                    "its ids have type code {code} ({name}), and only 16- and 32-bit integers are read"
                ));
            }
        };
        let expected = u128::from(HEADER_BYTES) + 12 * u128::from(sequences) + 8 * u128::from(boundaries);
        // A multimodal index has one more byte a sequence.
        let fits = [expected, expected + u128::from(sequences)].contains(&file_bytes.into());
        ensure!(fits, Store, "it should have {expected} bytes and has {file_bytes}; it was cut or altered");
        ensure!(sequences > 0 && boundaries > 1, Store, "it holds no documents");
        let header = Self { dtype, documents: boundaries - 1, tokens: 0, file_bytes, sequences };
        let tokens = header.start(file, sequences - 1).saturating_add(header.length(file, sequences - 1));
        Ok(Self { tokens, ..header })
    }

    fn length(&self, file: &[u8], sequence: u64) -> u64 {
        u32::from_le_bytes(bytes_at(file, HEADER_BYTES + 4 * sequence)).into()
    }

    fn start(&self, file: &[u8], sequence: u64) -> u64 {
        u64::from_le_bytes(bytes_at(file, HEADER_BYTES + 4 * self.sequences + 8 * sequence))
            / self.dtype.size_bytes()
    }

    /// Where a document starts, in tokens. A damaged entry gives an offset that no shard has.
    pub fn offset(&self, file: &[u8], document: u64) -> u64 {
        match u64::from_le_bytes(bytes_at(file, HEADER_BYTES + 12 * self.sequences + 8 * document)) {
            sequence if sequence < self.sequences => self.start(file, sequence),
            sequence if sequence == self.sequences => self.tokens,
            _ => u64::MAX,
        }
    }

    /// Checks that sequences lie back to back, and that documents cover them in order.
    pub fn check_all(&self, file: &[u8]) -> Result<()> {
        let mut end = 0;
        for sequence in 0..self.sequences {
            ensure!(
                self.start(file, sequence) == end,
                Store,
                "sequence {sequence} does not start where the one before it ends"
            );
            end += self.length(file, sequence);
        }
        let offsets = (0..=self.documents).map(|document| self.offset(file, document));
        let covers = self.offset(file, 0) == 0 && self.offset(file, self.documents) == self.tokens;
        ensure!(covers && offsets.is_sorted(), Store, "its documents do not cover its sequences in order");
        Ok(())
    }
}

/// Writes the index of `store`, with one sequence a document.
pub(super) fn write_index(store: &Store, dtype: Dtype, file: &mut PendingFile) -> Result<()> {
    let (documents, code) = (store.document_count(), if dtype == Dtype::U16 { CODE_U16 } else { CODE_I32 });
    file.write(
        &[MAGIC, &1_u64.to_le_bytes(), &[code], &documents.to_le_bytes(), &(documents + 1).to_le_bytes()]
            .concat(),
    )?;
    let mut cursor = store.cursor();
    for document in 0..documents {
        let length = cursor.span(document)?.length;
        let too_long = |_| {
            error!(
                Limit,
                "document {document} has {length} tokens, and Megatron's format holds {} at most",
                i32::MAX
            )
        };
        file.write(&i32::try_from(length).map_err(too_long)?.to_le_bytes())?;
    }
    for document in 0..documents {
        file.write(&(cursor.span(document)?.start * dtype.size_bytes()).to_le_bytes())?;
    }
    (0..=documents).try_for_each(|sequence| file.write(&sequence.to_le_bytes()))
}
