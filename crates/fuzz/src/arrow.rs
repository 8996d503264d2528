//! Arrow streams and files, whose buffers we read ourselves.

use std::sync::Arc;

use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, ListArray, RecordBatch, StringArray, StringViewArray,
    StructArray, TimestampSecondArray,
};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use tokenloom_corpus::{Corpus, ReadOptions, parse_record};

use crate::{Target, accepted};

/// A stream or a file, read for its text and in whole records.
pub const ARROW: Target = Target { check: read, seeds };

fn read(input: &[u8]) -> bool {
    let file = tempfile::Builder::new().suffix(".arrow").tempfile().unwrap();
    std::fs::write(&file, input).unwrap();
    let corpus = Corpus::open([&file], &ReadOptions::default()).unwrap();
    let check = |record: &str| {
        assert!(parse_record(record).is_ok_and(|record| record.is_object()), "{record}");
        Ok(())
    };
    let records = corpus.whole_records(&[]).unwrap().for_each_record(check, Ok);
    accepted(corpus.for_each(|_| ())).and(accepted(records)).is_some()
}

fn seeds() -> Vec<Vec<u8>> {
    let texts = [Some("warp"), None, Some("more than a view can hold")];
    let ids =
        ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), Some(2)]), None, Some(vec![])]);
    let flags: ArrayRef = Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)]));
    let columns: [(_, ArrayRef); 6] = [
        ("text", Arc::new(StringArray::from_iter(texts))),
        ("view", Arc::new(StringViewArray::from_iter(texts))),
        ("coded", Arc::new(DictionaryArray::<Int8Type>::from_iter(texts))),
        ("ids", Arc::new(ids)),
        ("meta", Arc::new(StructArray::try_from(vec![("ok", flags)]).unwrap())),
        ("at", Arc::new(TimestampSecondArray::from(vec![0, -1, i64::MAX]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    stream.write(&batch).unwrap();
    let packed = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME)).unwrap();
    let mut file = FileWriter::try_new_with_options(Vec::new(), &batch.schema(), packed).unwrap();
    file.write(&batch).unwrap();
    vec![stream.into_inner().unwrap(), file.into_inner().unwrap()]
}
