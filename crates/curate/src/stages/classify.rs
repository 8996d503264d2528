//! Scores a document with a fastText model, writes the score into its record, and filters by it.

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenloom_base::choice::unknown_name;
use tokenloom_base::error::{OnFile, suggestion};
use tokenloom_base::settings::{self, Keys, Settings, from_keys, keys_of};
use tokenloom_base::{Result, ensure, error};
use tokenloom_location::Location;

use super::language::tag;
use crate::config::check_share;
use crate::fasttext::{LABEL_PREFIX, Model};
use crate::stage::{Notes, Verdict, is_plain_name};
use crate::{Document, Rejection, Stage};

/// An error lists a model's labels if it has no more than this.
const LABELS_SHOWN: usize = 32;

/// The settings of one classifier of the `classify` stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClassifyConfig {
    /// What tells it from others. A record gets `NAME_label` and `NAME_score`, where the default is `classify`.
    pub name: Option<String>,
    /// A supervised fastText model, `.bin` or `.ftz`.
    pub model: PathBuf,
    /// A document's score is the highest of these labels', with or without `__label__`. By default of all.
    pub labels: Vec<String>,
    /// A document with a lower score is dropped.
    pub min_score: Option<f64>,
    /// So is one with a higher.
    pub max_score: Option<f64>,
    /// Whether the model's likeliest label is the document's language, for `quality` and the report.
    pub language: bool,
}

impl ClassifyConfig {
    /// This model, which scores every document and drops none.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self { model: model.into(), ..Self::default() }
    }

    /// What reports call it.
    pub(crate) fn stage_name(&self) -> String {
        self.name.as_ref().map_or("classify".into(), |name| format!("classify:{name}"))
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.stage_name().replace(':', "."))
    }

    fn lay(&mut self, later: Keys) -> Result<()> {
        let mut keys = keys_of(self)?;
        settings::overlay::<Self>(&mut keys, later).map_err(|error| error.at("in `classify`"))?;
        *self = from_keys(keys.into())?;
        Ok(())
    }
}

impl Settings for ClassifyConfig {
    fn paths(&mut self, _: &Path) -> Vec<&mut PathBuf> {
        vec![&mut self.model]
    }
}

/// The classifiers, with `later` laid over them. A list replaces them all. In a table, each table is the classifier
/// of that name, and the other keys are those of the one with no name.
pub fn lay_classifiers(mut classifiers: Vec<ClassifyConfig>, later: Value) -> Result<Vec<ClassifyConfig>> {
    let table = match later {
        Value::Object(table) => table,
        Value::Array(tables) => {
            let each: Vec<_> =
                tables.into_iter().map(|table| lay_classifiers(Vec::new(), table)).collect::<Result<_>>()?;
            return Ok(each.concat());
        }
        _ => return Err(error!(Settings, "in `classify`: expected a table of settings, with a `model`")),
    };
    let mut lay = |is_it: &dyn Fn(&ClassifyConfig) -> bool, name: Option<&String>, keys| {
        let at = classifiers.iter().position(is_it).unwrap_or_else(|| {
            classifiers.push(ClassifyConfig { name: name.cloned(), ..ClassifyConfig::default() });
            classifiers.len() - 1
        });
        classifiers[at].lay(keys)
    };
    let (named, plain): (Keys, Keys) = table.into_iter().partition(|(_, value)| value.is_object());
    if !plain.is_empty() {
        lay(&|other| other.name.is_none(), None, plain)?;
    }
    for (name, keys) in named {
        // `--set` spells every dash as `_`.
        let spelt = |name: &String| crate::CurateConfig::field_name(name);
        lay(&|other| other.name.as_ref().map(spelt) == Some(spelt(&name)), Some(&name), keys_of(&keys)?)?;
    }
    Ok(classifiers)
}

pub struct Classifier {
    config: ClassifyConfig,
    model: Model,
    /// The labels that count, by their numbers.
    labels: Vec<usize>,
    /// Those of the label and of the score.
    fields: [String; 2],
}

impl Classifier {
    pub fn new(config: &ClassifyConfig) -> Result<Self> {
        let name = config.name.as_deref().unwrap_or("classify");
        ensure!(
            is_plain_name(name),
            Settings,
            "`{name}` cannot name a classifier; use up to 64 letters, digits, - and _"
        );
        ensure!(
            !config.model.as_os_str().is_empty(),
            Settings,
            "`{}` is not set; a classifier's keys are `classify.KEY`, or `classify.NAME.KEY` if it has a name",
            config.key("model")
        );
        let (least, most) = (config.min_score.unwrap_or(0.0), config.max_score.unwrap_or(1.0));
        check_share(&config.key("min_score"), least)?;
        check_share(&config.key("max_score"), most)?;
        ensure!(
            least <= most,
            Settings,
            "`{}` is above `max_score`, so nothing would be kept",
            config.key("min_score")
        );

        let model = load(&config.model)?;
        let known: Vec<_> = model.labels().iter().map(String::as_str).collect();
        let number = |label: &String| {
            let label = label.strip_prefix(LABEL_PREFIX).unwrap_or(label);
            let unknown = || match known.len() {
                ..=LABELS_SHOWN => unknown_name(label, &known),
                count => error!(
                    Settings,
                    "`{label}` is not among the model's {count} labels, such as `{}`{}",
                    known[0],
                    suggestion(label, known.iter().copied())
                ),
            };
            let in_key = || unknown().at(format_args!("in `{}`", config.key("labels")));
            known.iter().position(|&other| other == label).ok_or_else(in_key)
        };
        let labels = match config.labels.is_empty() {
            true => (0..known.len()).collect(),
            false => config.labels.iter().map(number).collect::<Result<_>>()?,
        };
        let fields = ["label", "score"].map(|field| format!("{}_{field}", name.replace('-', "_")));
        Ok(Self { config: config.clone(), model, labels, fields })
    }

    pub fn judge(&self, document: &mut Document, _: &mut Notes) -> Verdict {
        let scores = self.model.predict(&document.text);
        let best = |labels: &mut dyn Iterator<Item = usize>| {
            let best = labels.max_by(|&a, &b| scores[a].total_cmp(&scores[b])).expect("a model has a label");
            // A float of 32 bits has seven digits.
            (&self.model.labels()[best], (f64::from(scores[best]) * 1e7).round() / 1e7)
        };
        if self.config.language {
            let (language, score) = best(&mut (0..scores.len()));
            tag(document, language);
            document.set("language_score", &json!(score));
        }
        let (label, score) = best(&mut self.labels.iter().copied());
        document.set(&self.fields[0], &json!(label));
        document.set(&self.fields[1], &json!(score));
        let (reason, limit) = match (self.config.min_score, self.config.max_score) {
            (Some(least), _) if score < least => ("low-score", least),
            (_, Some(most)) if score.min(1.0) > most => ("high-score", most),
            _ => return Ok(()),
        };
        Err(Rejection::new(Stage::Classify, reason, format!("{label} has {score}; the limit is {limit}")))
    }
}

/// The file is mapped, so that a machine's processes share one copy of it.
#[allow(unsafe_code)]
fn load(path: &Path) -> Result<Model> {
    let shown = Location::shown(path);
    ensure!(!Location::is_url(path), Settings, "the model {shown} is a URL; download it, and name the file");
    let is_file = path.metadata().on("read", path)?.is_file();
    ensure!(is_file, Input, "{shown} is no file; name a fastText model, `.bin` or `.ftz`");
    // SAFETY: the mapping is only read as plain numbers, and the manual asks that nothing writes to a model in use.
    let bytes = unsafe { Mmap::map(&File::open(path).on("read", path)?) }.on("map", path)?;
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        Input,
        "{shown} is a Git LFS pointer; run `git lfs pull`"
    );
    ensure!(
        Model::starts(&bytes),
        Input,
        "{shown} is no fastText model; it should be a `.bin` or `.ftz`, unpacked"
    );
    Model::parse(bytes).map_err(|fault| error!(Input, "cannot use the fastText model {shown}: {fault}"))
}
