//! The folder that `curate` writes, of which only the kept documents are input.

use std::path::Path;

use tokenloom_base::job::Output;
use tokenloom_base::{Result, ensure};
use tokenloom_location::Location;

/// The documents that passed.
pub const KEPT_FOLDER: &str = "kept";
/// Those that did not.
pub const REJECTED_FOLDER: &str = "rejected";
/// The report, without which the folder holds no result.
pub const REPORT_FILE: &str = "report.json";
/// The report as a page.
pub const PAGE_FILE: &str = "report.html";
const BY_PRODUCTS: [&str; 3] = [REJECTED_FOLDER, REPORT_FILE, PAGE_FILE];

/// The folder as the output of a job with this claim.
pub fn output(folder: &Path, claim: String) -> Output {
    Output::in_folder(folder, ".curating", claim)
}

fn is_report(text: &str) -> bool {
    #[derive(serde::Deserialize)]
    #[expect(dead_code, reason = "it is enough that they are there")]
    struct Report {
        format: u32,
        plan: String,
        dropped: u64,
    }
    serde_json::from_str::<Report>(text).is_ok()
}

/// Whether `folder` holds a result.
pub(super) fn is_at(folder: &Path) -> bool {
    folder.join(KEPT_FOLDER).is_dir()
        && tokenloom_base::files::read_text(&folder.join(REPORT_FILE)).is_ok_and(|text| is_report(&text))
}

/// A remote listing as the same folder would give it here: of each result, only the kept documents. Only a report that
/// has some beside it costs a request.
pub(super) fn only_kept(mut root: Location, mut files: Vec<Location>) -> Result<(Location, Vec<Location>)> {
    let reports = files.iter().filter(|file| file.file_name().is_some_and(|name| name == REPORT_FILE));
    for (report, folder) in Vec::from_iter(reports.filter_map(|file| Some((file.clone(), file.parent()?)))) {
        let kept = folder.join(KEPT_FOLDER);
        if !files.iter().any(|file| file.is_within(&kept)) || !is_report(&report.read_text()?) {
            continue;
        }
        let by_products = BY_PRODUCTS.map(|name| folder.join(name));
        files.retain(|file| !by_products.iter().any(|by_product| file.is_within(by_product)));
        if root.is_within(&folder) {
            files.retain(|file| file.is_within(&kept));
            root = kept;
        }
    }
    Ok((root, files))
}

/// Whether `path` is what a result holds besides its kept documents.
pub(super) fn is_by_product(path: &Path) -> bool {
    BY_PRODUCTS.iter().any(|name| path.ends_with(name)) && path.parent().is_some_and(is_at)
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
