//! Pieces, origins, searches, exclusions and validation by source.

use fastrand::Rng;
use serde_json::json;
use tokenloom_data::{
    Corpus, Exclusion, IGNORE_INDEX, Import, Layout, Loader, Prepare, ReadOptions, SAMPLE_TEXT, Split, Store,
    TokenizeOptions, Tokenizer,
};

use super::{all, any_builder, any_layout, any_lengths, numbered, sized};

#[test]
fn pieces_name_the_document_of_every_slot_and_an_exclusion_pads_just_its_own() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..400 {
        let (documents, layout) = (numbered(&any_lengths(&mut rng), 1), any_layout(&mut rng));
        let whole = Store::from_documents(&documents);
        let store = if rng.bool() { whole.split(Split::Train, 0.2).unwrap() } else { whole };
        let builder = sized(&any_builder(layout, &mut rng), 3);
        let Ok(loader) = builder.build(store.clone()) else { continue };
        let out: Vec<_> = (0..3).map(|_| rng.usize(..documents.len())).collect();
        let exclusions = out.iter().map(|&number| Exclusion::new(None, number as u64));
        let excluding = builder.exclude(exclusions).build(store).unwrap();
        let is_out = |id: i64| out.iter().any(|&number| documents[number].contains(&(id as u32)));

        for (batch, less) in all(loader.epoch(1)).into_iter().zip(all(excluding.epoch(1))) {
            let mut named = vec![0; batch.inputs.len()];
            for piece in batch.info.pieces().unwrap() {
                let ids = &documents[piece.document.unwrap() as usize][piece.start as usize..]
                    [..piece.tokens as usize];
                let slots = &mut named[piece.row * batch.info.width + piece.slot as usize..];
                slots.iter_mut().zip(ids).for_each(|(slot, &id)| *slot = id.into());
            }
            assert_eq!(named, batch.inputs, "{layout:?}");

            let slots = batch.inputs.iter().zip(&batch.targets);
            let expected = slots.map(|(&id, &target)| {
                (
                    if is_out(id) { 0 } else { id },
                    if is_out(id) || is_out(target) { IGNORE_INDEX } else { target },
                )
            });
            assert!(less.inputs.iter().copied().zip(less.targets.iter().copied()).eq(expected), "{layout:?}");
            let count = batch.inputs.iter().filter(|&&id| is_out(id)).count() as u64;
            assert_eq!((less.info.excluded, less.info.padding), (count, batch.info.padding + count));
            assert_eq!(
                less.info.loss_tokens,
                less.targets.iter().filter(|&&target| target >= 0).count() as u64
            );
            if let Some((segments, positions)) = less.segment_ids.zip(less.position_ids) {
                assert!(segments.iter().zip(&less.inputs).all(|(&segment, &id)| (segment == 0) == (id == 0)));
                let starts =
                    (0..).zip(positions).filter(|&(_, position)| position == 0).map(|(slot, _)| slot);
                assert!(starts.chain([segments.len() as i32]).eq(less.info.cu_seqlens.unwrap()));
            }
        }
    }
}

#[test]
fn a_text_is_found_however_it_was_cut_into_tokens() {
    let (mut rng, gpt2) = (Rng::with_seed(6), Tokenizer::gpt2());
    let texts: Vec<_> =
        SAMPLE_TEXT.split("\n\n").chain(["经线与纬线交织成布 🧵", "aaaaaaaaaaaaaaaaaaaaaaaaa"]).collect();
    let chopped = |text: &&str| {
        let characters: Vec<_> = text.chars().collect();
        characters
            .chunks(rng.usize(1..40))
            .flat_map(|some| gpt2.encode(&String::from_iter(some)).unwrap())
            .collect()
    };
    let documents: Vec<Vec<u32>> = texts.iter().map(chopped).collect();
    let store = Store::from_documents(&documents).with_tokenizer(&gpt2).unwrap();
    let loader =
        Loader::builder(Layout::packed(16)).rank(0, 2).tail(tokenloom_data::Tail::Mask).build(store).unwrap();
    let trace = loader.trace(&loader.initial_state()).unwrap();
    let every: Vec<_> = (0..trace.end().unwrap()).flat_map(|step| trace.step(step).unwrap()).collect();
    for _ in 0..60 {
        let characters: Vec<_> = rng.choice(&texts).unwrap().chars().collect();
        let sought =
            String::from_iter(characters.iter().skip(rng.usize(..characters.len())).take(rng.usize(1..70)));
        let holds = |piece: &&tokenloom_data::TracedPiece| {
            let number = piece.document.unwrap() as usize;
            let [from, to] = [piece.start, piece.start + piece.tokens]
                .map(|end| gpt2.decode_bytes(&documents[number][..end as usize]).unwrap().len());
            (from.saturating_sub(sought.len() - 1)..to)
                .any(|at| texts[number].as_bytes()[at..].starts_with(sought.as_bytes()))
        };
        let found: Vec<_> = trace.find(&sought).unwrap().map(Result::unwrap).collect();
        assert!(!found.is_empty() && found.iter().eq(every.iter().filter(holds)), "{sought:?}");
    }
    let across = format!("{}{}", &texts[0][texts[0].len() - 9..], &texts[1][..9]);
    assert_eq!(trace.find(&across).unwrap().count(), 0);
    let third: Vec<_> = trace.document(None, 2).unwrap().map(Result::unwrap).collect();
    assert!(!third.is_empty() && third.iter().eq(every.iter().filter(|piece| piece.document == Some(2))));
}

#[test]
fn a_document_knows_its_file_its_line_and_the_fields_that_were_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let record = |line: u64| match line % 7 {
        0 => "\n".into(),
        3 => "{\"text\": \"\"}\n".into(),
        _ => format!("{}\n", json!({"text": format!("a.jsonl {line}"), "meta": {"id": line}, "url": "u"})),
    };
    std::fs::write(path("a.jsonl"), (1..=200).map(record).collect::<String>()).unwrap();
    std::fs::write(path("b.csv"), "url,text\nu,\"b.csv 2 goes\non\"\nu,b.csv 4\n").unwrap();
    std::fs::write(path("c.txt"), format!("c.txt 1 {}", "and on\n".repeat(99_000))).unwrap();
    let corpus = Corpus::open(["a.jsonl", "b.csv", "c.txt"].map(path), &ReadOptions::default()).unwrap();
    let (plain, keeping) = (TokenizeOptions::default(), TokenizeOptions::default().keep(["url", "meta.id"]));
    let prepared =
        |options, name| Prepare::new(&corpus, options, path(name)).shard_bytes(1000).run().unwrap();
    let stores = [
        prepared(&plain, "plain"),
        prepared(&keeping, "kept"),
        Store::from_corpus(&corpus, &keeping).unwrap(),
    ];
    for (index, store) in stores.iter().enumerate() {
        assert_eq!(store.document_count(), 143 + 2 + 1);
        for number in 0..store.document_count() {
            let text = store.tokenizer().unwrap().decode(&store.document(number).unwrap()).unwrap();
            let origin = store.origin(number).unwrap().unwrap();
            let words: Vec<_> = text.split([' ', '<']).take(2).collect();
            assert_eq!(words, [origin.file.clone(), origin.line.to_string()]);
            let expected = match &*origin.file {
                _ if index == 0 => json!({}),
                "a.jsonl" => json!({"url": "u", "meta.id": origin.line}),
                "b.csv" => json!({"url": "u", "meta.id": null}),
                _ => json!({"url": null, "meta.id": null}),
            };
            assert_eq!(json!(origin.fields), expected);
        }
    }
    let states = stores
        .each_ref()
        .map(|own| Loader::builder(Layout::blocks(8)).build(own.clone()).unwrap().initial_state());
    assert!(states.iter().all(|state| *state == states[0]));

    let imported = Import::new(path("imported")).run(&stores[1]).unwrap();
    let loader = Loader::builder(Layout::packed(8)).build(imported).unwrap();
    let piece =
        loader.trace(&loader.initial_state()).unwrap().find("b.csv 4").unwrap().next().unwrap().unwrap();
    assert_eq!((piece.document, piece.file, piece.line), (Some(144), None, None));
}

#[test]
fn each_sources_held_out_rows_are_scored_once_with_their_bytes() {
    let texts: Vec<_> = SAMPLE_TEXT.split(". ").collect();
    let mut bytes = Vec::new();
    for name in ["gpt2", "o200k_base"] {
        let tokenizer = Tokenizer::load(name).unwrap();
        let eos = [tokenizer.eos_id().unwrap()];
        let store = |texts: &[&str]| {
            let documents =
                texts.iter().map(|text| [&eos[..], &tokenizer.encode(text).unwrap(), &eos].concat());
            Store::from_documents(documents).with_tokenizer(&tokenizer).unwrap()
        };
        let stores = [("early", store(&texts[..30])), ("late", store(&texts[30..]))];
        let loaders = |side: &dyn Fn(&Store) -> Store, rank| {
            let builder = Loader::builder(Layout::packed(16)).batch_size(2).rank(rank, 3).drop_last(true);
            let sources = stores.iter().map(|(name, store)| (*name, side(store), 1.0));
            builder.build_named_mixture(sources).unwrap().validation_loaders().unwrap()
        };
        for (index, (name, store)) in stores.iter().enumerate() {
            let ranks =
                (0..3).map(|rank| loaders(&|own| own.split(Split::Train, 0.3).unwrap(), rank).remove(index));
            let batches: Vec<_> = ranks
                .inspect(|(own, _)| assert_eq!(own, name))
                .flat_map(|(_, own)| all(own.epoch(0)))
                .collect();
            let held_out = store.split(Split::Validation, 0.3).unwrap();
            let scored: u64 = batches.iter().map(|batch| batch.info.loss_tokens).sum();
            assert_eq!(scored, held_out.token_count() - held_out.document_count());
        }
        let whole =
            (0..3).flat_map(|rank| loaders(&Store::clone, rank)).flat_map(|(_, own)| all(own.epoch(0)));
        bytes.push(whole.map(|batch| batch.info.loss_bytes().unwrap()).sum::<u64>());
    }
    assert_eq!(bytes, [texts.concat().len() as u64; 2]);
}

#[test]
fn files_of_one_name_are_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let parts = ["x", "y"].map(|name| folder.path().join(name));
    for part in &parts {
        std::fs::create_dir(part).unwrap();
        std::fs::write(part.join("0.txt"), "Twill.").unwrap();
    }
    let (corpus, options) =
        (Corpus::open(&parts, &ReadOptions::default()).unwrap(), TokenizeOptions::default());
    for store in [
        Store::from_corpus(&corpus, &options),
        Prepare::new(&corpus, &options, folder.path().join("out")).run(),
    ] {
        assert_eq!(
            [0, 1].map(|number| store.as_ref().unwrap().origin(number).unwrap().unwrap().file),
            ["x/0.txt", "y/0.txt"]
        );
    }
}

#[test]
fn word_pieces_are_searched_and_counted_as_the_text_that_they_spell() {
    let vocabulary: serde_json::Map<_, _> = (0..)
        .zip(["[UNK]", "a", "un", "##weave", "##d", "it"])
        .map(|(id, own)| (own.into(), json!(id)))
        .collect();
    let model = json!({"type": "WordPiece", "vocab": vocabulary, "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 99});
    let file = json!({"version": "1.0", "added_tokens": [], "normalizer": {"type": "Lowercase"}, "pre_tokenizer": {"type": "Whitespace"}, "model": model});
    let store =
        Store::from_text("It unweaved it", &Tokenizer::from_json("pieces", &file.to_string()).unwrap())
            .unwrap();
    let loader = Loader::builder(Layout::padded(8)).build(store.clone()).unwrap();
    let trace = loader.trace(&loader.initial_state()).unwrap();
    assert_eq!(["nweaved i", "UNWEAVE", "##"].map(|text| trace.find(text).unwrap().count()), [1, 1, 0]);
    assert_eq!(all(loader.epoch(0))[0].info.loss_bytes().unwrap(), " unweaved it".len() as u64);
    let fim = tokenloom_data::Fim::new(1.0).tokens(["a", "un", "it"]);
    super::refused(Loader::builder(Layout::padded(8)).fim(fim).build(store), &["spaces"]);
}
