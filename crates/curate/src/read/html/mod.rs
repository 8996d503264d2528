//! A page to its main text, with one line for each paragraph, heading, item or table row.

mod fast;
mod trafilatura;

use tokenloom_base::choice;
use tokenloom_base::error::catch_panic;

use super::{charset, limits, refusal};
use crate::stage::Verdict;
use crate::{Document, Rejection};

choice! {
    /// What finds a page's main text.
    #[derive(Default)]
    pub enum Extractor {
        /// The port of Trafilatura, which FineWeb used. It tries several methods on each page.
        #[default]
        Trafilatura = "trafilatura",
        /// One pass that leaves out menus and the like, as Resiliparse does for DCLM.
        Fast = "fast",
    }
}

/// What an extractor finds in a page.
struct Extracted {
    text: String,
    url: Option<String>,
    licence: Option<String>,
}

impl Extractor {
    /// The main text of a page in any charset, with the page's `url` and `license` if it states them.
    ///
    /// ```
    /// # use tokenloom_curate::Extractor;
    /// let page = b"<nav><a href=/>Home</a></nav><h1>Warp</h1><p>Threads &amp; tension.";
    /// assert_eq!(Extractor::Fast.extract(page).unwrap().text(), "Warp\nThreads & tension.");
    /// ```
    pub fn extract(self, page: &[u8]) -> Result<Document, Rejection> {
        self.page(page, None, "text")
    }

    /// The same for a page that may have been served with a charset, with its text in `field`.
    pub(super) fn page(self, bytes: &[u8], served_charset: Option<&str>, field: &str) -> Verdict<Document> {
        limits::check_size(bytes.len())?;
        let html = charset::decode(bytes, served_charset);
        if memchr::memchr_iter(0, html.as_bytes()).count() * 1000 > html.len() {
            return Err(refusal("not-text", "these bytes are no page"));
        }
        let extracted = catch_panic(|| match self {
            Self::Trafilatura => trafilatura::extract(&html),
            Self::Fast => fast::extract(&html),
        });
        let Extracted { text, url, licence } =
            extracted.map_err(|cause| refusal("damaged", format!("the extractor failed: {cause}")))??;
        if text.is_empty() {
            return Err(refusal("no-main-text", "the page has no text, or only menus"));
        }
        let mut document = Document::named(field, text);
        for (name, value) in [("url", url), ("license", licence)] {
            value.into_iter().for_each(|value| document.set(name, &value.into()));
        }
        Ok(document)
    }
}

impl Document {
    /// What the default [`Extractor`] finds in a page.
    pub fn from_html(page: &[u8]) -> Result<Self, Rejection> {
        Extractor::default().extract(page)
    }
}

pub fn starts_as_page(bytes: &[u8]) -> bool {
    let head = bytes[..bytes.len().min(1024)].trim_ascii_start().to_ascii_lowercase();
    let has = |mark: &str| memchr::memmem::find(&head, mark.as_bytes()).is_some();
    head.starts_with(b"<") && (has("<!doctype html") || has("<html"))
}
