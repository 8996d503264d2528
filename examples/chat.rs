//! Chat: a template turns messages into text, and only the assistant's tokens count in the loss.
//!
//! The model reads the whole conversation, but learns to write only the answers and the token that
//! ends each. Every other target is -100, which cross-entropy passes over.
//!
//! It takes a file of conversations, and then a tokenizer that has a template of its own.

mod common;

use tokenloom::{
    Chat, Conversation, Corpus, Error, IGNORE_INDEX, Layout, Loader, ReadOptions, Result, Store, TokenId,
    TokenizeOptions, Tokenizer,
};

const TEMPLATE: &str = include_str!("../configs/chat.jinja");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/configs/chat.jsonl");
const SHOWN_LINES: usize = 48;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let corpus = Corpus::open([arguments.next().unwrap_or(SAMPLE.into())], &ReadOptions::default())?;
    let chat = match arguments.next() {
        Some(name) => Chat::new(&Tokenizer::load(&name)?)?,
        None => Chat::builder(&Tokenizer::gpt2()).template(TEMPLATE).build()?,
    };

    let mut first = None;
    let keep = |conversation| Ok::<_, Error>(_ = first.get_or_insert(conversation));
    chat.for_each(&corpus, |_, conversation| Ok(conversation.clone()), keep)?;
    println!("the first conversation, as the model reads it:\n{}", chat.render(&first.unwrap_or_default())?);
    println!(
        "a prompt, to generate from:\n{}",
        chat.render_prompt(&Conversation::new().user("What is a loom?"))?
    );

    let store = Store::from_corpus(&corpus, &TokenizeOptions::for_chat(&chat))?;
    let (tokens, trained) = (store.token_count(), store.loss_token_count()?.unwrap_or(0));
    println!(
        "{} conversations have {tokens} tokens, and {trained} count in the loss",
        store.document_count()
    );

    let rows = Loader::builder(Layout::padded(512)).batch_size(1).shuffle(false).build(store.clone())?;
    for batch in rows.epoch(0).take(1) {
        let batch = batch?;
        println!("\n{:>20}  target", "input");
        let used = batch.info.width - batch.info.padding as usize;
        let ids: Vec<_> = batch.inputs[..used].iter().map(|&id| id as TokenId).collect();
        // A character of several tokens gets one line. Its last token's target begins the next line's.
        let (runs, mut slots) = (Vec::from_iter(common::whole_characters(chat.tokenizer(), &ids)), 0);
        for (input, next) in runs.iter().zip(&runs[1..]).take(SHOWN_LINES) {
            slots += input.len();
            let target = match batch.targets[slots - 1] {
                IGNORE_INDEX => IGNORE_INDEX.to_string(),
                _ => common::quoted(chat.tokenizer(), next)?,
            };
            let input = common::quoted(chat.tokenizer(), input)?;
            // A Chinese character takes two columns.
            let width = 20_usize.saturating_sub(input.matches(|character| character >= '⺀').count());
            println!("{input:>width$}  {target}");
        }
    }

    println!("\npacked whole into rows of 512, where each sees only itself:");
    for batch in Loader::builder(Layout::packed(512)).batch_size(1).build(store)?.epoch(0).take(3) {
        let info = batch?.info;
        println!("  bounds {:?}, {} loss tokens", info.cu_seqlens.unwrap_or_default(), info.loss_tokens);
    }
    Ok(())
}
