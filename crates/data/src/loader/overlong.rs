//! What a row's length costs a store of conversations, counted in the tokens that it is there for.

use tokenloom_base::Result;

use crate::rows::{Layout, LossCoverage, Overlong};
use crate::store::{Span, Store};

/// The account of a store's loss tokens, and the conversations that `truncate` would leave none of.
pub(super) fn survey(store: &Store, layout: &Layout) -> Result<(LossCoverage, Vec<(u64, Span)>)> {
    let mut account =
        LossCoverage { loss_tokens: store.loss_token_count()?.unwrap_or(0), ..LossCoverage::default() };
    let (mut bits, mut emptied, mut document, mut outcome) = (store.cursor(), Vec::new(), 0, Ok(()));
    if !layout.has_segments() {
        return Ok((account, emptied));
    }
    store.cursor().spans(0..store.document_count(), |span| {
        if span.length > layout.length {
            // A row's last slot predicts the token after it.
            let reach = span.start + layout.length + 1;
            outcome = bits.count_loss(span.start..reach).and_then(|kept| {
                account.add_overlong(layout.overlong_policy(), kept, bits.count_loss(reach..span.end())?);
                emptied.extend(
                    (kept == 0 && layout.overlong_policy() == Overlong::Truncate).then_some((document, span)),
                );
                Ok(())
            });
        }
        document += 1;
        outcome.is_ok()
    })?;
    outcome.map(|()| (account, emptied))
}
