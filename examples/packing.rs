//! Blocks, padding and packing: three documents of 10, 4 and 6 tokens, in rows of 16.
//!
//! Padding wastes slots. Blocks waste none, but let attention run from one document into the next.
//! Packing fills the rows and keeps the documents apart, with positions that restart and a mask.

mod common;

use tokenloom::{Error, ErrorKind, Layout, Loader, Packing, Result, Store, TensorBatch, Tokenizer};

const LENGTHS: [usize; 3] = [10, 4, 6];
const ROW: u64 = 16;

/// All the rows that `layout` makes, as one batch.
fn rows(store: &Store, layout: Layout) -> Result<TensorBatch> {
    let loader = Loader::builder(layout).batch_size(8).shuffle(false).build(store.clone())?.tensors();
    loader.epoch(0).next().expect("an epoch has at least one batch")
}

/// Draws each slot as its segment, or a dot for padding. A block is all one segment.
fn draw(title: &str, batch: &TensorBatch) {
    let info = batch.info();
    let slots = info.rows * info.width;
    println!(
        "{title}: {} of {slots} slots are padding ({:.2}%)",
        info.padding,
        100.0 * info.padding as f64 / slots as f64
    );
    let segments = batch.segment_ids().map_or_else(|| batch.inputs().ones_like(), |segments| segments.copy());
    for row in segments.unbind(0) {
        let cells = row.iter::<i64>().into_iter().flatten().map(|segment| segment.to_string());
        println!("  {}", cells.collect::<String>().replace('0', "."));
    }
}

fn main() -> Result<()> {
    let tokenizer = Tokenizer::gpt2();
    let ids = tokenizer.encode(&common::text()?)?;
    let mut rest = &ids[..];
    let documents: Option<Vec<_>> = LENGTHS.iter().map(|&length| rest.split_off(..length)).collect();
    let documents = documents.ok_or_else(|| Error::new(ErrorKind::Input, "this example needs 20 tokens"))?;
    let store = Store::from_documents(&documents);
    let best_fit = Layout::packed(ROW).packing(Packing::BestFit);

    draw("padded", &rows(&store, Layout::padded(ROW))?);
    let blocks = rows(&store, Layout::blocks(ROW))?;
    draw("blocks", &blocks);
    println!("  {} tokens are left over", store.token_count() - blocks.inputs().numel() as u64);
    let packed = rows(&store, Layout::packed(ROW))?;
    draw("packed, cut", &packed);
    draw("packed, best fit", &rows(&store, best_fit)?);
    let with_eos =
        Store::from_documents(documents.iter().map(|ids| [ids, tokenizer.eos_id().as_slice()].concat()));
    draw("with EOS, cut", &rows(&with_eos, Layout::packed(ROW))?);
    draw("with EOS, best fit", &rows(&with_eos, best_fit)?);

    println!("\nthe first row of `packed, cut`:");
    for (name, tensor) in [("positions", packed.position_ids()), ("targets", Some(packed.targets()))] {
        let row = tensor.expect("a packed batch has positions").get(0);
        println!("  {name}: {:?}", row.iter::<i64>().into_iter().flatten().collect::<Vec<_>>());
    }
    let mask = packed.attention_mask()?.get(0).get(0);
    let count = |mask: &tokenloom::tch::Tensor| mask.count_nonzero(None).int64_value(&[]);
    println!("  its mask allows {} of the {} causal pairs:", count(&mask), count(&blocks.attention_mask()?));
    for query in mask.unbind(0) {
        let cells: Vec<_> =
            query.unbind(0).iter().map(|key| if key.is_nonzero() { "#" } else { "." }).collect();
        println!("    {}", cells.join(" "));
    }
    Ok(())
}
