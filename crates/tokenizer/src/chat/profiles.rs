//! Which template a conversation gets, and that template's profile for it.
//!
//! A model may have a template of its own for conversations with tools. And any template may write
//! answers otherwise once it has tools or variables, so it is tried again under those.

use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Map, Value};
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure, error};
use xxhash_rust::xxh3::xxh3_128;

use super::conversation::Conversation;
use super::jinja::Template;
use super::profile::TemplateProfile;
use crate::Tokenizer;
use crate::tokenizer::ChatTemplates;

const KEPT_VARIANTS: usize = 16;

pub(super) struct Profiles {
    tokenizer: Tokenizer,
    variables: Map<String, Value>,
    has_default: bool,
    tool_use: Option<Arc<Template>>,
    /// For a conversation with no tools and no variables.
    pub usual: Arc<TemplateProfile>,
    with_tools: OnceLock<Result<Arc<TemplateProfile>>>,
    /// Under the variables that recent records brought along.
    variants: Mutex<Vec<Variant>>,
}

type Variant = (Map<String, Value>, Arc<TemplateProfile>);

impl Profiles {
    pub fn new(
        sources: &ChatTemplates,
        tokenizer: &Tokenizer,
        variables: &Map<String, Value>,
    ) -> Result<Self> {
        let compile = |source: &Option<String>| {
            source.as_deref().map(|source| Template::new(source).map(Arc::new)).transpose()
        };
        let (default, tool_use) = (compile(&sources.default)?, compile(&sources.tool_use)?);
        let has_default = default.is_some();
        let usual = default
            .or_else(|| tool_use.clone())
            .ok_or_else(|| error!(Settings, "there is no chat template"))?;
        Ok(Self {
            usual: Arc::new(TemplateProfile::of(usual, tokenizer, variables, false)?),
            tokenizer: tokenizer.clone(),
            variables: variables.clone(),
            has_default,
            tool_use,
            with_tools: OnceLock::new(),
            variants: Mutex::default(),
        })
    }

    pub fn of(&self, Conversation { tools, variables, .. }: &Conversation) -> Result<Arc<TemplateProfile>> {
        let has_tools = tools.is_some();
        ensure!(
            has_tools || self.has_default,
            Input,
            "there are no `tools`, and the only chat template is `tool_use`; pass --chat-template FILE"
        );
        if variables.is_empty() {
            return if has_tools { self.with_tools().clone() } else { Ok(Arc::clone(&self.usual)) };
        }
        let fits =
            |(known, profile): &&Variant| known == variables && profile.samples.with_tools == has_tools;
        if let Some((_, profile)) = lock(&self.variants).iter().find(fits) {
            return Ok(Arc::clone(profile));
        }
        let profile =
            self.learn(&self.variables.clone().into_iter().chain(variables.clone()).collect(), has_tools)?;
        let mut variants = lock(&self.variants);
        variants.truncate(KEPT_VARIANTS - 1);
        variants.insert(0, (variables.clone(), Arc::clone(&profile)));
        Ok(profile)
    }

    fn with_tools(&self) -> &Result<Arc<TemplateProfile>> {
        self.with_tools.get_or_init(|| self.learn(&self.variables, true))
    }

    fn learn(&self, variables: &Map<String, Value>, has_tools: bool) -> Result<Arc<TemplateProfile>> {
        let template = self.tool_use.as_ref().filter(|_| has_tools).unwrap_or(&self.usual.template);
        TemplateProfile::of(Arc::clone(template), &self.tokenizer, variables, has_tools).map(Arc::new)
    }

    fn templates(&self) -> impl Iterator<Item = &Arc<Template>> {
        [&self.usual.template].into_iter().chain(&self.tool_use)
    }

    /// Whether a template has `name` as a word.
    pub fn mention(&self, name: &str) -> bool {
        self.templates().any(|template| template.mentions(name))
    }

    /// A hash of the templates' sources.
    pub fn hash(&self) -> String {
        let sources: Vec<_> = self.templates().map(|template| &*template.source).collect();
        format!("{:032x}", xxh3_128(sources.join("\0").as_bytes()))
    }

    /// The markers that end an answer, if others stand within one.
    pub fn late_stops(&self) -> Option<Vec<String>> {
        let mut profiles = [&self.usual].into_iter().chain(self.with_tools());
        profiles.find(|profile| profile.endings.ends_late).map(|profile| profile.endings.stops.clone())
    }
}
