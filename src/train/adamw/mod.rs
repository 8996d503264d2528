//! `torch.optim.AdamW`, with its parameter groups and its three forms.
//!
//! tch wraps the C++ optimizer, which rounds differently and keeps its state out of reach.

mod update;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tch::{COptimizer, TchError, Tensor, nn};
use tokenloom_base::{Result, ensure};
use update::Lists;
pub(super) use update::{Moments, Scaling, Steps};

use super::gradients::Gradients;
use super::weights::by_name;
use crate::error::Doing;

/// AdamW over the variables of a `VarStore`. One that has no gradient is left alone.
#[derive(Debug)]
pub struct AdamW {
    groups: Vec<Group>,
    /// The variables that are not in the first group.
    group_of: HashMap<String, usize>,
    pub(super) variables: Arc<Mutex<nn::Variables>>,
    pub(super) moments: BTreeMap<String, Moments>,
    scratch: Option<Tensor>,
}

#[derive(Debug)]
struct Group {
    settings: AdamWBuilder,
    first_learning_rate: f64,
}

/// The settings of an [`AdamW`]. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AdamWBuilder {
    learning_rate: f64,
    betas: (f64, f64),
    eps: f64,
    weight_decay: f64,
    decays: fn(&str, &Tensor) -> bool,
    foreach: Option<bool>,
    fused: Option<bool>,
}

impl AdamW {
    /// Starts on the settings.
    pub fn builder() -> AdamWBuilder {
        AdamWBuilder {
            learning_rate: 1e-3,
            betas: (0.9, 0.999),
            eps: 1e-8,
            weight_decay: 0.01,
            decays: |_, _| true,
            foreach: None,
            fused: None,
        }
    }

    /// Gives settings of their own to the variables for whose name and tensor `selects` is true. The rest stay in the
    /// first group. A group whose settings do not name a form takes the first's.
    ///
    /// ```
    /// # use tokenloom::{tch::{Device, nn}, train::{AdamW, Linear}};
    /// # let variables = nn::VarStore::new(Device::Cpu);
    /// # Linear::new(variables.root() / "head", 4, 2)?;
    /// let settings = AdamW::builder().learning_rate(1e-4).betas(0.9, 0.95);
    /// let mut optimizer = settings.build(&variables)?;
    /// optimizer.add_param_group(|name, _| name.starts_with("head."), settings.learning_rate(1e-3))?;
    /// assert_eq!(optimizer.learning_rates(), [1e-4, 1e-3]);
    /// # Ok::<(), tokenloom::Error>(())
    /// ```
    pub fn add_param_group(
        &mut self,
        mut selects: impl FnMut(&str, &Tensor) -> bool,
        mut settings: AdamWBuilder,
    ) -> Result<()> {
        if settings.foreach.or(settings.fused).is_none() {
            (settings.foreach, settings.fused) =
                (self.groups[0].settings.foreach, self.groups[0].settings.fused);
        }
        let (group, mut variables) = (Group::new(settings)?, by_name(&self.variables));
        variables.retain(|name, variable| selects(name, variable));
        ensure!(!variables.is_empty(), Settings, "the parameter group selects no variable");
        for name in variables.keys() {
            ensure!(
                !self.group_of.contains_key(name),
                Settings,
                "`{name}` is in another parameter group already"
            );
        }
        self.group_of.extend(variables.into_keys().map(|name| (name, self.groups.len())));
        self.groups.push(group);
        Ok(())
    }

    /// Each group's learning rate, as it is now.
    pub fn learning_rates(&self) -> Vec<f64> {
        self.groups.iter().map(|group| group.settings.learning_rate).collect()
    }

    /// Sets the learning rate of the steps to come, in every group. A [`LambdaLR`](super::LambdaLR) keeps their ratios.
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        self.set_learning_rates(|_| learning_rate)
    }

    /// Sets each group's learning rate from the one that it began with.
    pub(super) fn set_learning_rates(&mut self, from_first: impl Fn(f64) -> f64) -> Result<()> {
        self.groups.iter_mut().try_for_each(|group| {
            group.settings = group.settings.learning_rate(from_first(group.first_learning_rate)).checked()?;
            Ok(())
        })
    }

    /// Drops the gradients, as PyTorch's `zero_grad()` does. It does not fill them with zeros.
    pub fn zero_grad(&mut self) -> Result<()> {
        // In tch, only an optimizer of libtorch's own can do that.
        let drop_all = || {
            let mut holder = COptimizer::sgd(0.0, 0.0, 0.0, 0.0, false)?;
            by_name(&self.variables).values().try_for_each(|variable| holder.add_parameters(variable, 0))?;
            holder.zero_grad()
        };
        drop_all().doing("drop the gradients")
    }

    /// Updates each variable that has a gradient. It never waits for a GPU.
    pub fn step(&mut self) -> Result<()> {
        self.step_scaled(Scaling::default())
    }

    pub(super) fn is_fused(&self) -> bool {
        self.groups.iter().all(|group| group.settings.fused == Some(true))
    }

    pub(super) fn step_scaled(&mut self, scaling: Scaling) -> Result<()> {
        let _untracked = tch::no_grad_guard();
        let mut update = || {
            for (settings, mut lists) in self.gather()? {
                match (settings.fused, settings.foreach) {
                    (Some(true), _) => lists.fused(&settings, scaling)?,
                    (_, Some(true)) => lists.foreach(&settings)?,
                    _ => lists.single_tensor(&settings, &mut self.scratch)?,
                }
            }
            Ok(())
        };
        update().doing("update the weights")
    }

    /// The variables that have gradients, in lists that one kernel can take, each with the settings that it ends up with.
    fn gather(&mut self) -> Result<Vec<(AdamWBuilder, Lists)>, TchError> {
        let (mut gradients, mut gathered) = (Gradients::default(), HashMap::new());
        for (name, variable) in by_name(&self.variables) {
            if gradients.of(&variable)?.is_none() {
                continue;
            }
            let group = self.group_of.get(&name).copied().unwrap_or(0);
            let mut settings = self.groups[group].settings;
            let (decays, device) = ((settings.decays)(&name, &variable), variable.device());
            settings.weight_decay = if decays { settings.weight_decay } else { 0.0 };
            settings.foreach = settings.foreach.or(Some(settings.fused.is_none() && device.is_cuda()));

            let moments = match self.moments.entry(name) {
                Entry::Occupied(held) => held.into_mut(),
                Entry::Vacant(place) => place.insert(Moments {
                    steps: Steps::Host(0),
                    exp_avg: variable.f_zeros_like()?,
                    exp_avg_sq: variable.f_zeros_like()?,
                }),
            };
            let key = (group, decays, device, variable.f_kind()?);
            let (_, lists) = gathered.entry(key).or_insert_with(|| (settings, Lists::default()));
            lists.push(variable, moments, settings.fused == Some(true))?;
        }
        Ok(gathered.into_values().collect())
    }
}

impl Group {
    fn new(settings: AdamWBuilder) -> Result<Self> {
        Ok(Self { settings: settings.checked()?, first_learning_rate: settings.learning_rate })
    }
}

impl AdamWBuilder {
    /// `lr`, by default 0.001.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self }
    }

    /// How slowly the means of the gradient and of its square move, by default 0.9 and 0.999.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: (beta1, beta2), ..self }
    }

    /// What is added to the denominator, by default 1e-8.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The decoupled weight decay, by default 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Decays only the variables for whose name and tensor this is true, such as
    /// `|_, weight| weight.dim() >= 2`. In PyTorch, the rest would be a group with no decay.
    pub fn decay_only(self, decays: fn(&str, &Tensor) -> bool) -> Self {
        Self { decays, ..self }
    }

    /// Whether each operation runs on all variables at once. As in PyTorch, by default it does on CUDA, and not on the CPU.
    pub fn foreach(self, foreach: bool) -> Self {
        Self { foreach: Some(foreach), ..self }
    }

    /// Whether the whole update is one kernel, which is fastest and rounds a little differently. By default it is not.
    pub fn fused(self, fused: bool) -> Self {
        Self { fused: Some(fused), ..self }
    }

    /// The optimizer of `variables`, those that are added later included.
    pub fn build(self, variables: &nn::VarStore) -> Result<AdamW> {
        Ok(AdamW {
            groups: vec![Group::new(self)?],
            group_of: HashMap::new(),
            variables: Arc::clone(&variables.variables_),
            moments: BTreeMap::new(),
            scratch: None,
        })
    }

    fn checked(self) -> Result<Self> {
        let Self { learning_rate, betas, eps, weight_decay, .. } = self;
        for (name, value) in [("learning_rate", learning_rate), ("eps", eps), ("weight_decay", weight_decay)]
        {
            ensure!(
                value.is_finite() && value >= 0.0,
                Settings,
                "{name} is {value}, and must be a finite number from 0"
            );
        }
        let is_both = self.foreach == Some(true) && self.fused == Some(true);
        ensure!(!is_both, Settings, "AdamW is either `foreach` or `fused`; set only one");
        let in_range = [betas.0, betas.1].iter().all(|beta| (0.0..1.0).contains(beta));
        ensure!(in_range, Settings, "betas are {betas:?}, and each must be at least 0 and below 1");
        Ok(self)
    }
}
