//! Curation for tokenloom: a document is kept, edited or dropped, with a reason.
//!
//! A [`CurateConfig`] names the stages and their settings. [`Curate`] runs them over files, across all
//! inputs and on any number of machines. A [`Curator`] runs those that need no other document, on one
//! [`Document`] at a time. A [`CustomStage`] is a stage of your own, for either.
//!
//! ```
//! # use tokenloom_curate::*;
//! let curator = Curator::new(&CurateConfig::new([Stage::Normalize, Stage::Pii]))?;
//! let mut document = Document::new("Write to ana@example.org, thatâ€™s all.");
//! assert_eq!(curator.judge(&mut document), None);
//! assert_eq!(document.text(), "Write to <EMAIL>, that’s all.");
//! # Ok::<(), tokenloom_base::Error>(())
//! ```

mod chat;
mod config;
mod custom;
mod dedup;
mod document;
mod fasttext;
mod job;
mod json;
mod read;
mod report;
mod stage;
mod stages;
mod text;

pub use config::CurateConfig;
pub use custom::{CustomStage, Decision};
pub use dedup::{FuzzyDedupConfig, ParagraphDedupConfig};
pub use document::Document;
pub use job::{Curate, Phase};
pub use read::Extractor;
pub use report::{Cluster, GroupReport, LengthCounts, Report, Sample, StageReport};
pub use stage::{Rejection, Stage};
pub use stages::{
    ClassifyConfig, Curator, DecontaminateConfig, LanguageConfig, LengthConfig, LicenceConfig,
    NormalizeConfig, PiiConfig, QualityConfig, SafetyConfig,
};
