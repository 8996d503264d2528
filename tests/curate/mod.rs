//! `tokenloom curate`.
