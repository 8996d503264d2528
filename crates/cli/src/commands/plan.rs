//! `tokenloom batches --plan`.

use std::process::ExitCode;

use tokenloom_data::{Config, Loader, PhasePlan, SourcePlan};

use crate::Outcome;
use crate::output::{self, grouped, inert};

pub fn print(config: &Config, loader: &Loader, json: bool) -> Outcome {
    let epochs = config.epochs.or(config.steps.is_none().then_some(1));
    let phases = loader.plan(&config.follow(loader)?.state, config.steps, epochs)?;
    if json {
        output::print(serde_json::json!({"phases": phases}))?;
        return Ok(ExitCode::SUCCESS);
    }
    for PhasePlan { from_tokens, to_tokens, from_step, length, batch_size, sources, .. } in phases {
        let [from_tokens, from_step] = [from_tokens, from_step].map(grouped);
        let end = to_tokens.map_or(" on".into(), |to| format!(" to {}", grouped(to)));
        output::print(format_args!(
            "from step {from_step}, tokens {from_tokens}{end}, in batches of {batch_size} × {length}"
        ))?;
        sources.into_iter().try_for_each(|source| output::print(line(source)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn line(
    SourcePlan { name, weight, tokens, passes, repeats_from_tokens, repeats_from_step, .. }: SourcePlan,
) -> String {
    let mut line = format!("  {}: {:.1}% of the rows", inert(&name), 100.0 * weight);
    line.extend(
        tokens
            .zip(passes)
            .map(|(tokens, passes)| format!(", {} tokens, {passes:.2} passes by the end", grouped(tokens))),
    );
    let repeats = repeats_from_step.zip(repeats_from_tokens);
    line.extend(repeats.map(|(step, tokens)| {
        format!("; repeats from step {}, after {} tokens", grouped(step), grouped(tokens))
    }));
    line
}
