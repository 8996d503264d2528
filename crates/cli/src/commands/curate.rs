//! `tokenloom curate`.

use crate::Outcome;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args) -> Outcome {
    Err(tokenloom_data::error!(Settings, "`curate` is not built yet").into())
}
