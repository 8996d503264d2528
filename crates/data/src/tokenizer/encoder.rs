//! One worker's encoder: it finds special tokens, and hands the text between them to the model.

use memchr::memmem::Finder;

use super::{Special, TokenId, Tokenizer, bpe::Bpe};

/// A width that ids are stored in.
pub(crate) trait Id: bytemuck::Pod + Default + Into<u32> + Send + 'static {
    /// The caller has chosen a width that `id` fits.
    fn narrow(id: TokenId) -> Self;
}

impl Id for u16 {
    fn narrow(id: TokenId) -> Self {
        id as u16
    }
}

impl Id for u32 {
    fn narrow(id: TokenId) -> Self {
        id
    }
}

pub(crate) struct Encoder<T> {
    bpe: Box<Bpe<T>>,
    specials: Vec<(Finder<'static>, TokenId)>,
}

impl<T: Id> Encoder<T> {
    pub fn new(tokenizer: &Tokenizer) -> Self {
        let specials =
            tokenizer.special_tokens().map(|(spelling, id)| (Finder::new(spelling).into_owned(), id));
        Self { bpe: Bpe::new(tokenizer.0.tables), specials: specials.collect() }
    }

    /// Appends the tokens of `text` to `ids`.
    pub fn encode(&mut self, mut text: &str, special: Special, ids: &mut Vec<T>) {
        while special == Special::Parse
            && let Some((at, length, id)) = self.first_special(text)
        {
            self.bpe.encode(&text[..at], ids);
            ids.push(T::narrow(id));
            text = &text[at + length..];
        }
        self.bpe.encode(text, ids);
    }

    /// The place, length and id of the first special token that `text` spells.
    fn first_special(&self, text: &str) -> Option<(usize, usize, TokenId)> {
        let found = self.specials.iter().filter_map(|(finder, id)| {
            finder.find(text.as_bytes()).map(|at| (at, finder.needle().len(), *id))
        });
        found.min()
    }
}
