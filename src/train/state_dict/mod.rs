//! Weights that were trained elsewhere, under other names, on their way into a `VarStore`.

mod locate;
mod torch_file;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use regex::Regex;
use tch::{Tensor, nn};
use tokenloom_base::files::read_text;
use tokenloom_base::{Result, ensure, error};
use tokenloom_data::{TensorFile, TensorSpec};

use super::weights::{by_name, kind_of, spec_of};
use crate::checks::is_float;
use crate::error::Doing;

/// The named tensors of a model's files. Its patterns are regular expressions, found anywhere in a name.
///
/// ```no_run
/// # use tokenloom::{tch::{Device, nn}, train::StateDict};
/// # let variables = nn::VarStore::new(Device::Cpu);
/// StateDict::open("hf:openai-community/gpt2")?
///     .ignore(r"\.attn\.bias$")?
///     .transpose(r"\.c_(attn|proj|fc)\.weight$")?
///     .rename(r"^h\.(\d+)", "blocks.$1")?
///     .tie("lm_head.weight", "wte.weight")
///     .load_into(&variables)?;
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct StateDict {
    /// What messages call it.
    place: String,
    entries: BTreeMap<String, Entry>,
    ignored: Vec<Regex>,
    /// The names of each tied tensor.
    ties: Vec<BTreeSet<String>>,
}

#[derive(Clone, Debug)]
struct Entry {
    values: Values,
    /// Its type and shape after any transposition, and its name in the file.
    spec: TensorSpec,
    is_transposed: bool,
}

#[derive(Debug)]
enum Values {
    Mapped(Arc<TensorFile>),
    Read(Tensor),
}

impl Clone for Values {
    fn clone(&self) -> Self {
        match self {
            Self::Mapped(file) => Self::Mapped(Arc::clone(file)),
            Self::Read(tensor) => Self::Read(tensor.shallow_clone()),
        }
    }
}

impl StateDict {
    /// Opens any of these. A file's format is known by its contents.
    ///
    /// - A safetensors file, or the `….index.json` of its shards.
    /// - A file of `torch.save` (`.pt`, `.pth`, `.bin`) that has only tensors and plain data. No pickled code is run.
    ///   Nested dictionaries give dotted names, such as `model.head.weight`.
    /// - A folder that transformers' `save_pretrained` wrote.
    /// - `hf:OWNER/NAME`, which is looked for in Hugging Face's cache, and otherwise fetched into it.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        let mut state = Self::empty(model.as_ref());
        for path in locate::files(model.as_ref())? {
            match path.is_file().then(|| torch_file::read(&path)).transpose()?.flatten() {
                None => state.add_file(TensorFile::open(path)?)?,
                Some(tensors) => tensors.into_iter().try_for_each(|(name, tensor)| {
                    state.add(spec_of(&name, &tensor)?, Values::Read(tensor))
                })?,
            }
        }
        Ok(state)
    }

    pub(super) fn of_file(file: TensorFile) -> Result<Self> {
        let mut state = Self::empty(file.path());
        state.add_file(file).map(|()| state)
    }

    fn empty(path: &Path) -> Self {
        Self {
            place: path.display().to_string(),
            entries: BTreeMap::new(),
            ignored: Vec::new(),
            ties: Vec::new(),
        }
    }

    fn add_file(&mut self, file: TensorFile) -> Result<()> {
        let file = Arc::new(file);
        file.tensors().try_for_each(|stored| self.add(stored.spec.clone(), Values::Mapped(Arc::clone(&file))))
    }

    fn add(&mut self, spec: TensorSpec, values: Values) -> Result<()> {
        self.insert(spec.name.clone(), Entry { values, spec, is_transposed: false })
    }

    fn insert(&mut self, name: String, entry: Entry) -> Result<()> {
        if let Some(other) = self.entries.get(&name) {
            let (place, first, second) = (&self.place, &other.spec.name, &entry.spec.name);
            return Err(error!(Input, "{place}: both `{first}` and `{second}` would be named `{name}`"));
        }
        self.entries.insert(name, entry);
        Ok(())
    }

    /// The `config.json` of a folder or of a model on the hub, which has what no shape shows, such as the heads.
    pub fn config(&self) -> Result<Option<serde_json::Value>> {
        let Some(path) = locate::config(Path::new(&self.place))? else { return Ok(None) };
        serde_json::from_str(&read_text(&path)?).map_err(|cause| error!(Input, "{}: {cause}", path.display()))
    }

    /// The names that its tensors have now, in order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// A copy of one tensor, on the CPU.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let entry = self.entries.get(name).ok_or_else(|| error!(Input, "{} has no `{name}`", self.place))?;
        let tensor = entry.tensor()?;
        let copy = tensor.f_empty_like().and_then(|mut copy| copy.f_copy_(&tensor).map(|()| copy));
        copy.doing(&format!("read `{name}`"))
    }

    /// Replaces the first match in each name. `$1` or `${1}` stands for the pattern's first group.
    pub fn rename(mut self, pattern: &str, replacement: &str) -> Result<Self> {
        let pattern = regex(pattern)?;
        for (name, entry) in std::mem::take(&mut self.entries) {
            self.insert(pattern.replace(&name, replacement).into_owned(), entry)?;
        }
        Ok(self)
    }

    /// Transposes the matrices that match, as GPT-2's `Conv1D` weights need for a `Linear`.
    pub fn transpose(mut self, pattern: &str) -> Result<Self> {
        let pattern = regex(pattern)?;
        for (name, Entry { spec, is_transposed, .. }) in &mut self.entries {
            if pattern.is_match(name) {
                ensure!(
                    spec.shape.len() == 2,
                    Input,
                    "{}: `{name}` is {spec}, and has no transpose",
                    self.place
                );
                spec.shape.reverse();
                *is_transposed ^= true;
            }
        }
        Ok(self)
    }

    /// Drops the tensors that match. A variable that matches, and is given no tensor, keeps its values.
    pub fn ignore(mut self, pattern: &str) -> Result<Self> {
        let pattern = regex(pattern)?;
        self.entries.retain(|name, _| !pattern.is_match(name));
        self.ignored.push(pattern);
        Ok(self)
    }

    /// Says that two names, as the model has them, are one tensor. The file and the model may each have either or
    /// both. Where the file has both, they must be equal. Ties that share a name are one tie.
    #[must_use]
    pub fn tie(mut self, name: &str, other: &str) -> Self {
        let joined = self.ties.extract_if(.., |names| names.contains(name) || names.contains(other));
        let names = joined.flatten().chain([name.into(), other.into()]).collect();
        self.ties.push(names);
        self
    }

    /// `load_state_dict`: sets the variables, and converts between types of float. Any other mismatch is an error
    /// that lists every tensor at fault, after which no variable has changed.
    pub fn load_into(&self, variables: &nn::VarStore) -> Result<()> {
        self.fill(&by_name(&variables.variables_), true)
    }

    pub(super) fn fill(&self, variables: &BTreeMap<String, Tensor>, converts: bool) -> Result<()> {
        let (mut entries, mut faults) = (self.entries.clone(), Vec::new());
        for names in &self.ties {
            let mut found = names.iter().filter_map(|name| self.entries.get_key_value(name));
            let Some((first, entry)) = found.next() else { continue };
            for (second, other) in found {
                if entry.spec.to_string() != other.spec.to_string()
                    || !entry.tensor()?.f_equal(&other.tensor()?).doing("compare tied weights")?
                {
                    faults.push(format!("`{first}` and `{second}` are tied, but differ in the file"));
                }
            }
            if names.iter().any(|name| variables.contains_key(name)) {
                for name in names {
                    entries.remove(name);
                    entries.extend(variables.contains_key(name).then(|| (name.clone(), entry.clone())));
                }
            }
        }
        for (name, variable) in variables {
            let wanted = spec_of(name, variable)?;
            match entries.get(name).map(|entry| &entry.spec) {
                None if self.ignored.iter().any(|pattern| pattern.is_match(name)) => {}
                None => {
                    faults.push(format!("`{name}` is missing from the file, and is {wanted} in the model"))
                }
                Some(spec) => {
                    let are_floats =
                        [spec, &wanted].iter().all(|spec| kind_of(&spec.dtype).is_some_and(is_float));
                    if spec.shape != wanted.shape || (spec.dtype != wanted.dtype && !(converts && are_floats))
                    {
                        faults.push(format!("`{name}` is {spec} in the file, and {wanted} in the model"));
                    }
                }
            }
        }
        for (name, Entry { spec, .. }) in entries.iter().filter(|(name, _)| !variables.contains_key(*name)) {
            faults.push(format!("`{name}` is {spec} in the file, and the model has no such tensor"));
        }
        let (place, count) = (&self.place, faults.len());
        ensure!(
            count == 0,
            Input,
            "{place}: {count} tensor(s) do not fit; build the model as it was saved\n  {}",
            faults.join("\n  ")
        );

        let _untracked = tch::no_grad_guard();
        entries.iter().try_for_each(|(name, entry)| {
            variables[name].shallow_clone().f_copy_(&entry.tensor()?).doing(&format!("load `{name}`"))
        })
    }
}

impl Entry {
    fn tensor(&self) -> Result<Tensor> {
        let Self { values, spec, is_transposed } = self;
        let stored = match values {
            Values::Read(tensor) => Ok(tensor.shallow_clone()),
            Values::Mapped(file) => {
                let stored = file.get(&spec.name).expect("the entry was made from it");
                let kind = kind_of(&spec.dtype);
                let kind =
                    kind.ok_or_else(|| error!(Input, "`{}` is {spec}, which tch cannot hold", spec.name))?;
                let shape: Vec<_> = stored.spec.shape.iter().map(|&size| size as i64).collect();
                Tensor::f_from_data_size(stored.bytes, &shape, kind)
            }
        };
        let turned =
            stored.and_then(|stored| if *is_transposed { stored.f_transpose(0, 1) } else { Ok(stored) });
        turned.doing(&format!("read `{}`", spec.name))
    }
}

fn regex(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| error!(Settings, "`{pattern}` is no regular expression: {cause}"))
}
