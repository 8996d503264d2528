use tokenloom_data::{Corpus, Documents, ReadOptions, SAMPLE_TEXT, Tail, TokenizeOptions};

use super::*;

#[test]
fn a_stream_gives_the_batches_of_an_unshuffled_loader() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    // Each small file is a chunk of its own, and the long one is cut inside its document.
    for index in 0..25 {
        let end = SAMPLE_TEXT.floor_char_boundary(rng.usize(..[20, 900][index % 2]));
        let text = if index == 12 { SAMPLE_TEXT.repeat(16) } else { SAMPLE_TEXT[..end].to_owned() };
        std::fs::write(folder.path().join(format!("{index:02}.txt")), text).unwrap();
    }
    for _ in 0..120 {
        let length = *rng.choice(&[7, 64, 300]).unwrap();
        let layout = match rng.u8(..5) {
            0 => Layout::windows(length, rng.u64(length / 2..3 * length)),
            1 => Layout::windows(length, 1500),
            2 => Layout::blocks(length),
            3 => Layout::padded(length).special_loss(rng.bool()),
            _ => Layout::packed(length).special_loss(rng.bool()),
        };
        let documents = if rng.bool() { Documents::File } else { Documents::Paragraph };
        let corpus = Corpus::open([folder.path()], &ReadOptions::default().documents(documents)).unwrap();
        let (options, world_size) = (TokenizeOptions::default().workers(rng.usize(..3)), rng.u64(1..4));
        let builder = Loader::builder(layout)
            .shuffle(false)
            .batch_size(rng.u64(1..5))
            .rank(rng.u64(..world_size), world_size);
        let builder = builder
            .tail(*rng.choice(&[Tail::Repeat, Tail::Mask, Tail::Drop]).unwrap())
            .drop_last(rng.u8(..4) == 0);

        let (stored, stream) = (
            builder.build(Store::from_corpus(&corpus, &options).unwrap()).unwrap(),
            builder.build_stream(&corpus, &options).unwrap(),
        );
        let contents = |loader: &Loader| -> Vec<_> {
            let parts = |batch: Batch| {
                (
                    batch.inputs,
                    batch.targets,
                    batch.position_ids,
                    batch.segment_ids,
                    batch.info.cu_seqlens,
                    batch.info.epoch,
                )
            };
            all(loader.epochs(0..2)).into_iter().map(parts).collect()
        };
        assert!(contents(&stream) == contents(&stored), "{layout:?}");
        assert_eq!(stream.read_report(), stored.read_report());
    }
}

#[test]
fn a_stream_says_what_it_cannot_do() {
    let stream = |builder: LoaderBuilder, text| {
        builder.build_stream(&Corpus::from_text(text, &ReadOptions::default())?, &TokenizeOptions::default())
    };
    let blocks = || Loader::builder(Layout::blocks(4));
    refused(stream(blocks().shuffle(true), "a"), &["shuffle", "prepare"]);
    refused(stream(Loader::builder(Layout::packed(4).packing(Packing::BestFit)), "a"), &["best-fit"]);
    refused(stream(blocks(), "a b c").unwrap().epoch(0).next().unwrap(), &["has 3 tokens", "needs 5"]);
    refused(stream(blocks(), "").unwrap().epoch(0).next().unwrap(), &["empty"]);
    let loader = stream(blocks(), SAMPLE_TEXT).unwrap();
    refused(loader.resume(&loader.initial_state()), &["cannot resume"]);
}
