//! A file or a folder that is read. It offers only what HTTP and object storage can answer too.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tokenloom_base::files::{read_text, split_url, text_from};
use tokenloom_base::job::Stamps;
use tokenloom_base::{Error, Result};

use crate::object::Object;
use crate::url::Url;
use crate::{Reader, local, search};

/// A path on this machine, or a URL. It prints without a password or a query.
///
/// A URL keeps the first size and version that it learns, and its readers fail rather than give any other.
#[derive(Clone, PartialEq, Eq)]
pub struct Location(pub(crate) Place);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Place {
    Local(PathBuf),
    Remote(Object),
}

/// What tells a file's contents from earlier ones of the same size.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Version {
    /// When a local file was last changed.
    Modified(SystemTime),
    /// What a server calls the contents: as a rule, their ETag.
    Tag(String),
}

impl Location {
    /// A path or a URL, as a user wrote it. It makes no request.
    pub fn parse(path: &Path) -> Result<Self> {
        match split_url(path) {
            Some((scheme, rest)) => Url::parse(scheme, rest).map(Self::from),
            None => Ok(Self::local(path)),
        }
    }

    /// A path on this machine.
    pub fn local(path: impl Into<PathBuf>) -> Self {
        Self(Place::Local(path.into()))
    }

    /// Whether `path` is a URL, of any scheme.
    pub fn is_url(path: &Path) -> bool {
        split_url(path).is_some()
    }

    /// What a message may show of a path or a URL.
    pub fn shown(path: &Path) -> String {
        let scheme = || split_url(path).unwrap_or_default().0;
        Self::parse(path).map_or_else(|_| format!("{}://…", scheme()), |location| location.to_string())
    }

    /// Its path, if it is on this machine.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Place::Local(path) => Some(path),
            Place::Remote(_) => None,
        }
    }

    /// What lies at `below` in this folder.
    #[must_use]
    pub fn join(&self, below: impl AsRef<Path>) -> Self {
        match &self.0 {
            Place::Local(path) => Self::local(path.join(below)),
            Place::Remote(object) => object.url.join(&below.as_ref().to_string_lossy()).into(),
        }
    }

    /// The folder that holds it.
    pub fn parent(&self) -> Option<Self> {
        match &self.0 {
            Place::Local(path) => path.parent().map(Self::local),
            Place::Remote(object) => object.url.parent().map(Self::from),
        }
    }

    /// Its last part.
    pub fn file_name(&self) -> Option<&OsStr> {
        self.as_path().file_name()
    }

    /// Its name below `root`, or all of its name if it lies elsewhere.
    pub fn relative_to(&self, root: &Self) -> String {
        let path = self.as_path();
        path.strip_prefix(root.as_path()).unwrap_or(path).to_string_lossy().into_owned()
    }

    /// Whether it is `folder`, or lies in it at any depth.
    pub fn is_within(&self, folder: &Self) -> bool {
        match (&self.0, &folder.0) {
            (Place::Local(path), Place::Local(folder)) => folder
                .canonicalize()
                .is_ok_and(|folder| path.canonicalize().is_ok_and(|path| path.starts_with(folder))),
            (Place::Remote(own), Place::Remote(other)) => {
                own.url.root == other.url.root && self.as_path().starts_with(folder.as_path())
            }
            _ => false,
        }
    }

    fn as_path(&self) -> &Path {
        match &self.0 {
            Place::Local(path) => path,
            Place::Remote(object) => Path::new(&object.url.key),
        }
    }

    /// Whether a regular file is there.
    pub fn is_file(&self) -> Result<bool> {
        let found = match &self.0 {
            Place::Local(path) => path.metadata().map(|found| found.is_file()),
            Place::Remote(object) => object.meta().map(|_| true),
        };
        match found {
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(false),
            found => found.map_err(|cause| self.failed("read", &cause)),
        }
    }

    /// Takes it as a file, a folder or a glob. Returns the folder that names are relative to, and the files, sorted by
    /// their bytes. Of what lies in a folder, what a dot hides is left out, and so is what `is_wanted` turns away.
    pub fn find(&self, is_wanted: impl Fn(&Self) -> bool) -> Result<(Self, Vec<Self>)> {
        let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
        let is_wanted = |found: &Self| !found.file_name().is_some_and(is_hidden) && is_wanted(found);
        let (root, mut files): (_, Vec<_>) = match &self.0 {
            Place::Local(path) => {
                let (root, files) = local::find(path, &|path| is_wanted(&Self::local(path)))?;
                (Self::local(root), files.into_iter().map(Self::local).collect())
            }
            Place::Remote(object) => search::find(object, &is_wanted)?,
        };
        files.sort_by(|a, b| a.as_path().as_os_str().cmp(b.as_path().as_os_str()));
        files.dedup();
        Ok((root, files))
    }

    /// Its size, unless it is a pipe or something else that has none.
    pub fn size_bytes(&self) -> io::Result<Option<u64>> {
        match &self.0 {
            Place::Local(path) => path.metadata().map(|found| found.is_file().then_some(found.len())),
            Place::Remote(object) => Ok(object.meta()?.size_bytes),
        }
    }

    /// What tells its contents from earlier ones of the same size.
    pub fn version(&self) -> io::Result<Version> {
        match &self.0 {
            Place::Local(path) => path.metadata()?.modified().map(Version::Modified),
            Place::Remote(object) => Ok(Version::Tag(object.meta()?.tag.clone())),
        }
    }

    /// Adds it to the files that a job watches for changes. If the job was planned for a size, that one counts.
    pub fn stamp(&self, stamps: &mut Stamps, planned_bytes: Option<u64>) {
        match &self.0 {
            Place::Local(path) => stamps.add(path, planned_bytes),
            Place::Remote(object) => object.stamp(stamps),
        }
    }

    /// Its bytes, from the first.
    pub fn open(&self) -> io::Result<Reader> {
        match &self.0 {
            Place::Local(path) => File::open(path).map(Reader::from),
            Place::Remote(object) => object.open(0, None).map(Reader::from),
        }
    }

    /// Those of its bytes that lie in `range`. Of a URL, that is one request.
    pub fn read_range(&self, range: Range<u64>) -> io::Result<io::Take<Reader>> {
        match &self.0 {
            Place::Local(_) => self.open()?.into_range(range),
            Place::Remote(object) => {
                Reader::from(object.open(range.start, Some(range.end))?).into_range(range)
            }
        }
    }

    /// All of a small text file.
    pub fn read_text(&self) -> Result<String> {
        match &self.0 {
            Place::Local(path) => read_text(path),
            Place::Remote(_) => text_from(
                self.open().map_err(|cause| self.failed("read", &cause))?,
                self.to_string().as_ref(),
            ),
        }
    }

    /// A failed attempt to `verb` (read, write, …) it.
    pub fn failed(&self, verb: &str, cause: &io::Error) -> Error {
        Error::io(verb, self.to_string().as_ref(), cause)
    }
}

impl From<Object> for Location {
    fn from(object: Object) -> Self {
        Self(Place::Remote(object))
    }
}

impl From<Url> for Location {
    fn from(url: Url) -> Self {
        Object::new(url).into()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Local(path) => path.display().fmt(f),
            Place::Remote(object) => object.url.fmt(f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl From<SystemTime> for Version {
    fn from(modified: SystemTime) -> Self {
        Self::Modified(modified)
    }
}

// The claim on a curation's work is a hash of this text, and has to stay as it is for local files.
impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Modified(time) => time.fmt(f),
            Self::Tag(tag) => tag.fmt(f),
        }
    }
}
