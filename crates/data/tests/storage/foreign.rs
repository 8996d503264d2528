//! Other tools' token files: export, direct loading and import.

use std::fs;

use fastrand::Rng;
use tokenloom_data::{Boundary, Dtype, ErrorKind, Export, ExportFormat, Import, Store, TokenId, Tokenizer};

use crate::support::*;

fn narrow(ids: &[u16]) -> Vec<u8> {
    ids.iter().flat_map(|id| id.to_le_bytes()).collect()
}

/// Documents that end with id 0, and have no other. The first ends where a block of the copy does.
fn marked_documents(largest: TokenId) -> Vec<Vec<TokenId>> {
    let mut rng = Rng::with_seed(10);
    let lengths = [1 << 17, 1, 140_000].into_iter().chain(1..200);
    lengths.map(|length| (1..length).map(|_| rng.u32(1..=largest)).chain([0]).collect()).collect()
}

#[test]
fn every_format_round_trips_in_both_widths() {
    for (largest, dtype) in [(65_535, Dtype::U16), (128_255, Dtype::U32)] {
        let (scratch, expected) = (Scratch::new(), marked_documents(largest));
        let store = Store::from_documents(&expected);
        for format in [ExportFormat::Megatron, ExportFormat::Llmc, ExportFormat::Raw] {
            let export =
                Export::new(format, scratch.path(&format!("{format}/data.v1"))).shard_tokens(100_000);
            let mut paths = export.run(&store).unwrap();
            paths.retain(|path| path.extension().unwrap() == "bin");
            let parts: Vec<_> =
                paths.iter().map(|path| Store::open_foreign(path, Some(dtype)).unwrap()).collect();
            let loaded = Store::concat(&parts).unwrap();
            assert_eq!((loaded.info().format.name(), loaded.info().dtype), (format.name(), dtype));
            assert!(all_tokens(&loaded) == expected.concat(), "{format}");
            if format == ExportFormat::Llmc && dtype == Dtype::U16 {
                // This header promises GPT-2's ids.
                assert!(loaded.verify(drop)[0].to_string().contains("not in gpt2's vocabulary"));
                continue;
            }
            assert_eq!(loaded.verify(drop), []);
            let mut import = Import::new(scratch.path(&format!("{format}.store"))).shard_bytes(20_000);
            if format != ExportFormat::Megatron {
                fails(loaded.document(0), ErrorKind::Settings, &["where documents end", "--split-after"]);
                fails(import.run(&loaded), ErrorKind::Settings, &["--split-after"]);
                import = import.boundary(Boundary::After(0));
            }
            let imported = import.run(&loaded).unwrap();
            assert!(documents(&imported) == expected && imported.info().shards > 2, "{format}");
            assert_eq!(imported.verify(drop), []);
        }
    }
}

#[test]
fn the_width_follows_the_largest_id() {
    for (id, dtype) in [(65_535, Dtype::U16), (65_536, Dtype::U32)] {
        let scratch = Scratch::new();
        let store = Import::new(scratch.path("out")).run(&Store::from_documents([[1, id]])).unwrap();
        assert_eq!((store.info().dtype, all_tokens(&store)), (dtype, vec![1, id]));
    }
}

#[test]
fn llm_c_shards_have_its_header_and_even_sizes() {
    let scratch = Scratch::new();
    let export = Export::new(ExportFormat::Llmc, scratch.path("a")).shard_tokens(4);
    let paths = export.run(&Store::from_documents([[1, 2, 3, 4, 5]])).unwrap();
    assert_eq!(paths, [scratch.path("a_000000.bin"), scratch.path("a_000001.bin")]);
    let header = [20_240_520_u32, 1, 3].map(u32::to_le_bytes).concat();
    assert_eq!(fs::read(&paths[1]).unwrap(), [header, vec![0; 1012], narrow(&[3, 4, 5])].concat());

    let smaller = Store::from_documents([[7]]);
    fails(export.run(&smaller), ErrorKind::Settings, &["a_000000.bin exists", "--overwrite"]);
    export.overwrite(true).run(&smaller).unwrap();
    assert_eq!(snapshot(&scratch.path("")).len(), 1);
}

#[test]
fn an_import_cuts_before_or_after_an_id() {
    let scratch = Scratch::new();
    let cut = |ids: &[u16], boundary| {
        let raw = Store::open_foreign(scratch.write("a.bin", narrow(ids)), None).unwrap();
        let import = Import::new(scratch.path("out")).boundary(boundary).overwrite(true);
        import.run(&raw).map(|store| documents(&store))
    };
    let ids = [9, 1, 2, 9, 9, 3];
    assert_eq!(cut(&ids, Boundary::Before(9)).unwrap(), [vec![9, 1, 2], vec![9], vec![9, 3]]);
    assert_eq!(cut(&ids, Boundary::After(9)).unwrap(), [vec![9], vec![1, 2, 9], vec![9], vec![3]]);
    fails(cut(&ids, Boundary::After(8)), ErrorKind::Input, &["id 8 is nowhere"]);

    let at_a_block_s_start = [vec![300; 1 << 17], vec![9, 1]];
    let found = cut(&at_a_block_s_start.concat(), Boundary::Before(9)).unwrap();
    assert!(found == [vec![300; 1 << 17], vec![9, 1]]);
}

#[test]
fn damaged_or_ambiguous_files_are_refused_by_name() {
    let (scratch, store) = (Scratch::new(), Store::from_documents([[1, 2, 3], [4, 5, 6]]));
    let cases = [
        (ExportFormat::Megatron, "a", "a.bin"),
        (ExportFormat::Megatron, "b", "b.idx"),
        (ExportFormat::Llmc, "c", "c_000000.bin"),
        (ExportFormat::Raw, "d", "d.bin"),
    ];
    for (format, prefix, name) in cases {
        Export::new(format, scratch.path(prefix)).run(&store).unwrap();
        edit(&scratch.path(name), |bytes| _ = bytes.pop());
        fails(Store::open_foreign(scratch.path(name), None), ErrorKind::Store, &[name, "cut"]);
    }
    let wide: Vec<u8> = (1000..1100_u32).flat_map(u32::to_le_bytes).collect();
    fails(Store::open_foreign(scratch.write("wide.bin", wide), None), ErrorKind::Store, &["--dtype uint32"]);
    fails(Store::open_foreign(scratch.write("empty.bin", ""), None), ErrorKind::Input, &["empty"]);
}

#[test]
fn no_flipped_bit_in_a_megatron_index_goes_unseen_or_panics() {
    let (scratch, expected) = (Scratch::new(), [vec![1, 2, 3], vec![4], vec![5, 6]]);
    let paths = Export::new(ExportFormat::Megatron, scratch.path("a")).run(&Store::from_documents(&expected));
    let index = &paths.unwrap()[1];
    for at in 0..index.metadata().unwrap().len() as usize {
        edit(index, |bytes| bytes[at] ^= 0x40);
        if let Ok(store) = Store::open_foreign(scratch.path("a"), None) {
            (0..store.document_count()).for_each(|index| _ = store.document(index));
            assert_eq!(store.verify(drop).len(), 1, "byte {at}");
        }
        edit(index, |bytes| bytes[at] ^= 0x40);
    }
}

#[test]
fn ids_outside_the_named_tokenizer_are_never_written() {
    let scratch = Scratch::new();
    let store = Store::from_documents([[1, 70_000]]).with_tokenizer(&Tokenizer::gpt2()).unwrap();
    fails(
        Export::new(ExportFormat::Raw, scratch.path("a")).run(&store),
        ErrorKind::OutOfRange,
        &["id 70000"],
    );
    fails(Import::new(scratch.path("b")).run(&store), ErrorKind::OutOfRange, &["id 70000"]);
    assert!(snapshot(&scratch.path("")).is_empty());
}
