//! fastText's models.

use tokenloom_curate::{ClassifyConfig, CurateConfig, Curator, Document, Stage};

use crate::{Target, accepted};

/// A `.bin` or `.ftz` file, which if it loads must give any text a score.
pub const FASTTEXT: Target = Target { check: classify, seeds: models };

fn classify(input: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let mut config = CurateConfig::new([Stage::Classify]);
    config.classify.push(ClassifyConfig::new(file.path()));
    let Some(curator) = accepted(Curator::new(&config)) else { return false };
    for text in ["", "warp and weft 丝绸", "__label__a warp </s> weft"] {
        let mut document = Document::new(text);
        assert_eq!(curator.judge(&mut document), None);
        let score = document.field("classify_score").and_then(|score| score.as_f64());
        assert!(score.is_some_and(|score| score >= 0.0), "{score:?}");
    }
    true
}

fn ints(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn weights(count: i32) -> Vec<u8> {
    (0..count).flat_map(|at| (at as f32).sin().to_le_bytes()).collect()
}

/// Of three columns, with the flag before it. A number of 64 bits is two of 32.
fn matrix(rows: i32, is_quantized: bool) -> Vec<u8> {
    let (shape, codes) = (ints(&[rows, 0, 3, 0]), |count: i32| (0..count as u8).collect());
    if !is_quantized {
        return [vec![0], shape, weights(rows * 3)].concat();
    }
    let norms = [codes(rows), ints(&[1; 4]), weights(256)].concat();
    [vec![1, 1], shape, ints(&[rows * 2]), codes(rows * 2), ints(&[3, 2, 2, 1]), weights(256 * 3), norms]
        .concat()
}

/// Each loss, plain and then pruned and quantized, with two words, three labels and five buckets.
fn models() -> Vec<Vec<u8>> {
    let model = |loss, is_quantized| {
        let mut bytes =
            ints(&[793_712_314, 12, 3, 5, 5, 1, 5, 2, loss, 3, 5, 1, 3, 100, 0, 0, 5, 2, 3, 9, 0]);
        bytes.extend(ints(if is_quantized { &[2, 0] } else { &[-1, -1] }));
        for (entry, word) in (0..).zip(["</s>", "warp", "__label__a", "__label__b", "__label__c"]) {
            bytes.extend([word.as_bytes(), &[0], &ints(&[9 - entry, 0]), &[u8::from(entry >= 2)]].concat());
        }
        let (kept_buckets, rows) = if is_quantized { (ints(&[1, 0, 4, 1]), 4) } else { (Vec::new(), 7) };
        [bytes, kept_buckets, matrix(rows, is_quantized), matrix(3, is_quantized)].concat()
    };
    [1, 3, 4].into_iter().flat_map(|loss| [model(loss, false), model(loss, true)]).collect()
}
