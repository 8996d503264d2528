//! Curation: a document is kept, edited or dropped, with a reason.
