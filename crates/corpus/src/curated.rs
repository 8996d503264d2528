//! The folder that `curate` writes, of which only the kept documents are input.

use std::path::Path;

use tokenloom_base::job::Output;
use tokenloom_base::{Result, ensure};

/// The documents that passed.
pub const KEPT_FOLDER: &str = "kept";
/// Those that did not.
pub const REJECTED_FOLDER: &str = "rejected";
/// The report, without which the folder holds no result.
pub const REPORT_FILE: &str = "report.json";
/// The report as a page.
pub const PAGE_FILE: &str = "report.html";

/// The folder as the output of a job with this claim.
pub fn output(folder: &Path, claim: String) -> Output {
    Output::in_folder(folder, ".curating", claim)
}

/// Whether `folder` holds a result.
pub(super) fn is_at(folder: &Path) -> bool {
    #[derive(serde::Deserialize)]
    #[expect(dead_code, reason = "it is enough that they are there")]
    struct Report {
        format: u32,
        plan: String,
        dropped: u64,
    }
    let is_report = |text: String| serde_json::from_str::<Report>(&text).is_ok();
    folder.join(KEPT_FOLDER).is_dir()
        && tokenloom_base::files::read_text(&folder.join(REPORT_FILE)).is_ok_and(is_report)
}

/// Whether `path` is what a result holds besides its kept documents.
pub(super) fn is_by_product(path: &Path) -> bool {
    [REJECTED_FOLDER, REPORT_FILE, PAGE_FILE].iter().any(|name| path.ends_with(name))
        && path.parent().is_some_and(is_at)
}

/// Finishes a stopped commit of the result that `folder` is, or holds the kept documents of.
pub(super) fn settle(folder: &Path) -> Result<bool> {
    let result = folder.parent().filter(|_| folder.ends_with(KEPT_FOLDER)).unwrap_or(folder);
    output(result, String::new()).settle()
}

/// Refuses a file that was listed in the middle of a commit, since others may have been missed.
pub(super) fn check_listed(file: &Path) -> Result<()> {
    let Some(folder) = file.parent().filter(|folder| folder.ends_with(KEPT_FOLDER)) else { return Ok(()) };
    ensure!(
        !settle(folder)?,
        Input,
        "{} was incomplete when its files were listed, and is whole now; run this again",
        folder.display()
    );
    Ok(())
}
