//! A progress bar on stderr, which shows only on a terminal and clears itself.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokenloom_data::{Corpus, TokenizeOptions};

pub fn bar(action: &'static str, total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => {
            (ProgressBar::new(total), "{msg} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{msg} {bytes}, {bytes_per_sec}"),
    };
    let style =
        ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> ");
    bar.with_style(style).with_message(action).with_finish(ProgressFinish::AndClear)
}

/// The bar lasts as long as the options do.
pub fn watch(corpus: &Corpus, options: TokenizeOptions) -> TokenizeOptions {
    let bar = bar("tokenizing", corpus.size_bytes());
    options.progress(move |bytes| bar.inc(bytes))
}
