//! Files that appear whole or not at all, and small text files read however they were saved.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::OnFile;
use crate::{Result, ensure, error};

/// Manifests, configs and states are far smaller. A larger file is some other file.
const MAX_TEXT_BYTES: u64 = 1 << 30;

/// A file under a temporary name, which takes its real one only in [`PendingFile::commit`].
pub struct PendingFile {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
}

impl PendingFile {
    /// Starts the file, in the folder of `path`.
    pub fn create(path: &Path) -> Result<Self> {
        check_writable(path)?;
        let prefix = format!(".{}.", path.file_name().unwrap_or_default().to_string_lossy());
        let file = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".tmp")
            .make_in(folder_of(path), |path| File::create_new(path));
        // tempfile's own errors name the temporary file, which means nothing to a user.
        let file = file.map_err(|cause| io::Error::from(cause.kind())).on("write", path)?;
        Ok(Self { file: BufWriter::with_capacity(64 << 10, file), path: path.to_owned() })
    }

    /// Appends, through a buffer.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).on("write", &self.path)
    }

    /// Writes over the start of the file, for a header that is known only at the end.
    pub fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.rewind().on("write", &self.path)?;
        self.write(bytes)
    }

    /// Syncs the contents and renames the file. The new name lasts once the folder is synced.
    pub fn commit(self) -> Result<()> {
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error).on("write", &self.path)?;
        file.as_file().sync_all().on("write", &self.path)?;
        file.persist(&self.path).map(drop).map_err(|failed| failed.error).on("write", &self.path)
    }
}

/// The scheme of a URL, and what follows its slashes. A path library may have made one slash of the two.
pub fn split_url(path: &Path) -> Option<(&str, &str)> {
    let (scheme, rest) = path.to_str()?.split_once(":/")?;
    let is_scheme = scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_known = ["s3", "gs", "az", "hf", "http", "https"].contains(&scheme);
    Some((scheme, rest.strip_prefix('/').or(is_known.then_some(rest))?)).filter(|_| is_scheme)
}

/// Refuses to write to a URL as if it were a path.
pub fn check_local(path: &Path) -> Result<()> {
    split_url(path).map_or(Ok(()), |(scheme, _)| {
        Err(error!(
            Settings,
            "this cannot be written to {scheme}://; name a path on this machine, and upload that"
        ))
    })
}

/// Refuses a path that no file can take.
pub fn check_writable(path: &Path) -> Result<()> {
    check_local(path)?;
    let (shown, folder) = (path.display(), folder_of(path));
    let names_a_file =
        path.is_file() || !path.exists() && !path.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(names_a_file, Io, "cannot write {shown}: it is not a regular file");
    ensure!(folder.is_dir(), Io, "cannot write {shown}: there is no folder {}", folder.display());
    Ok(())
}

/// The same, and a folder that takes no new file. It tries one with no name, which no kill leaves behind.
pub fn probe(path: &Path) -> Result<()> {
    check_writable(path)?;
    tempfile::tempfile_in(folder_of(path))
        .map(drop)
        .map_err(|cause| io::Error::from(cause.kind()))
        .on("write", path)
}

/// The folder that holds `path`, which for a bare name is `.`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `prefix` with more to its last part.
pub fn with_suffix(prefix: &Path, suffix: impl AsRef<OsStr>) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The names in a folder, of which there are none if it is missing.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(cause) if cause.kind() == NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| {
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
            })
            .on("read", folder),
    }
}

/// Removes a file if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == NotFound => Ok(()),
        outcome => outcome.on("remove", path),
    }
}

/// Makes renames in `folder` last. Some file systems cannot, which is no reason to fail.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Writes a file so that a crash leaves either the old contents or the new.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    let mut file = PendingFile::create(path)?;
    file.write(contents)?;
    file.commit()?;
    sync_folder(folder_of(path));
    Ok(())
}

/// Reads UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).on("read", path)?;
    let too_large = file.metadata().is_ok_and(|found| found.len() > MAX_TEXT_BYTES);
    ensure!(!too_large, Limit, "{} is over the limit of 1 GiB for a file of its kind", path.display());
    text_from(file, path)
}

/// The same from an open file, which messages call `path`.
pub fn text_from(file: impl Read, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).on("read", path)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(error!(Input, "{} is not UTF-8 text; save it as UTF-8", path.display())),
    }
}
