//! The two containers of `torch.save`: a zip archive, and the bare stream that it wrote before PyTorch 1.6.
//!
//! As with `torch.load`, every storage is read into memory, and tensors that share one go on sharing it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use tch::{Kind, Tensor};
use tokenloom_base::machine::free_memory_bytes;
use tokenloom_base::{Error, Result, ensure};
use tokenloom_data::pickle::{Pickle, damaged};
use zip::ZipArchive;

use crate::error::Doing;
use crate::train::weights::kind_of;

/// The number that the older stream begins with, as a pickle spells it.
const STREAM_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

type Tensors = Vec<(String, Tensor)>;

/// The tensors of the file, or `None` if `torch.save` did not write it.
pub(super) fn read(path: &Path) -> Result<Option<Tensors>> {
    let (mut start, failed) = (Vec::new(), |cause| Error::io("read", path, &cause));
    let file = File::open(path).map_err(failed)?;
    (&file).take(32).read_to_end(&mut start).map_err(failed)?;
    let tensors = if start.starts_with(b"PK\x03\x04") {
        read_archive(file)
    } else if start.windows(STREAM_MAGIC.len()).any(|bytes| bytes == STREAM_MAGIC) {
        read_stream(&std::fs::read(path).map_err(failed)?)
    } else {
        return Ok(None);
    };
    tensors.map(Some).map_err(|error| error.at(path.display()))
}

fn read_archive(file: File) -> Result<Tensors> {
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(|_| damaged())?;
    let folder = archive.file_names().find_map(|name| name.strip_suffix("/data.pkl")).map(str::to_owned);
    let Some(folder) = folder else {
        return Err(tokenloom_base::error!(Input, "it is a zip archive, but `torch.save` did not write it"));
    };
    let mut member = |name: &str| -> Result<Vec<u8>> {
        let mut member = archive.by_name(&format!("{folder}/{name}")).map_err(|_| damaged())?;
        let size = member.size();
        ensure!(
            size < 1 << 24 || size < free_memory_bytes(),
            Limit,
            "its {name} is larger than the free memory"
        );
        let mut bytes = vec![0; size as usize];
        member.read_exact(&mut bytes).map_err(|_| damaged())?;
        // Reading past the end compares the checksum, which `torch.save` can be told to leave out.
        let is_whole = member.crc32() == 0 || matches!(member.read(&mut [0]), Ok(0));
        if is_whole { Ok(bytes) } else { Err(damaged()) }
    };
    let is_big_endian = member("byteorder").is_ok_and(|order| order == b"big");
    ensure!(
        !is_big_endian,
        Input,
        "it was saved on a big-endian machine; load and save it with PyTorch here"
    );
    let contents = member("data.pkl")?;
    let pickle = Pickle::read(&contents)?;
    let storage = |(&key, &(size, _))| Ok((key, storage(&member(&format!("data/{key}"))?, size)?));
    tensors(&pickle, pickle.storages.iter().map(storage).collect::<Result<_>>()?)
}

/// Five pickles: the magic number, a version, the machine, the object and its storages' keys. Then each storage,
/// after the count of its values.
fn read_stream(mut contents: &[u8]) -> Result<Tensors> {
    for _ in 0..3 {
        contents = Pickle::read(contents)?.rest;
    }
    let pickle = Pickle::read(contents)?;
    let keys = Pickle::read(pickle.rest)?;
    let (mut rest, mut storages) = (keys.rest, HashMap::new());
    for key in keys.texts()? {
        let &(size, count) = pickle.storages.get(key).ok_or_else(damaged)?;
        let bytes = rest
            .split_off(..8)
            .filter(|noted| *noted == count.to_le_bytes())
            .and(rest.split_off(..size as usize));
        storages.insert(key, storage(bytes.ok_or_else(damaged)?, size)?);
    }
    tensors(&pickle, storages)
}

fn storage(bytes: &[u8], size: u64) -> Result<Tensor> {
    let bytes = Some(bytes).filter(|bytes| bytes.len() as u64 == size).ok_or_else(damaged)?;
    Tensor::f_from_data_size(bytes, &[size as i64], Kind::Uint8).doing("hold a storage")
}

fn tensors(pickle: &Pickle, storages: HashMap<&str, Tensor>) -> Result<Tensors> {
    let named = pickle.tensors()?.into_iter().map(|(name, view)| {
        let (storage, kind) = storages.get(view.key).zip(kind_of(view.dtype)).ok_or_else(damaged)?;
        let values = storage.f_view_dtype(kind);
        // libtorch refuses a view that leaves its storage.
        let tensor = values.and_then(|values| values.f_as_strided(&view.size, &view.stride, view.offset));
        Ok((name.clone(), tensor.doing(&format!("read `{name}`"))?))
    });
    named.collect()
}
