//! `tokenloom encode --chat`.

use std::io::Write;
use std::process::ExitCode;

use serde_json::Value;
use tokenloom_base::{Message, error};
use tokenloom_data::{Chat, Config, Conversation, TokenId};

use super::Args;
use crate::{Failure, Outcome, flags, notes, output};

/// One conversation's line: an array of ids, or with its `loss` marks an object.
pub fn write_ids(out: &mut impl Write, ids: &[TokenId], loss: Option<&[bool]>) -> Result<(), Failure> {
    out.write_all(if loss.is_some() { br#"{"input_ids":"# } else { b"" })?;
    serde_json::to_writer(&mut *out, ids)?;
    if let Some(loss) = loss {
        let digits: Vec<u8> =
            loss.iter().flat_map(|&counts| [b',', b'0' + u8::from(counts)]).skip(1).collect();
        [&br#","loss_mask":["#[..], &digits, b"]}"].iter().try_for_each(|part| out.write_all(part))?;
    }
    Ok(out.write_all(b"\n")?)
}

pub fn run(args: &Args, config: &Config) -> Outcome {
    if args.length.is_some() {
        return Err(error!(
            Settings,
            "--length is for text; for conversations, use `batches --layout padded`"
        )
        .into());
    }
    let (options, mut out) = (config.tokenize_options()?, output::stdout());
    let chat = options.chat().expect("the job is for conversations");
    notes::tokenizing(&options);
    let corpus = || flags::require_input(config.clone())?.corpus();
    let line = |chat: &Chat, conversation: &Conversation| {
        let value = match (args.render, args.generation_prompt) {
            (true, true) => chat.render_prompt(conversation).map(Value::from),
            (true, false) => chat.render(conversation).map(Value::from),
            (false, _) => chat.encode_prompt(conversation).map(Value::from),
        };
        value.map(|value| Message::inert_lines(&value.to_string()))
    };
    let shows_one = args.render || args.generation_prompt;
    if shows_one && chat.settings().pairs {
        let advice =
            "--render and --generation-prompt show one conversation; use --field chosen in place of --pairs";
        return Err(error!(Settings, "{advice}").into());
    }
    match (&args.text, shows_one) {
        (Some(record), false) if chat.settings().pairs => {
            for side in chat.encode_pair(&Conversation::pair_from_json(record)?)? {
                write_ids(&mut out, &side.ids, args.mask.then_some(&side.loss))?;
            }
        }
        (Some(record), true) => writeln!(out, "{}", line(chat, &chat.read(record)?)?)?,
        (Some(record), false) if chat.settings().split_turns => {
            for turns in chat.encode_turns(&chat.read(record)?)? {
                write_ids(&mut out, &turns.ids, args.mask.then_some(&turns.loss))?;
            }
        }
        (Some(record), false) => {
            let encoded = chat.encode(&chat.read(record)?)?;
            write_ids(&mut out, &encoded.ids, args.mask.then_some(&encoded.loss))?;
        }
        (None, true) => {
            let write = |line: String| writeln!(out, "{line}").map_err(Failure::from);
            notes::reading(&chat.for_each(&corpus()?, line, write)?);
        }
        (None, false) => {
            let write =
                |ids: &[_], loss: Option<&[_]>, _| write_ids(&mut out, ids, loss.filter(|_| args.mask));
            notes::reading(&options.for_each_marked(&corpus()?, write)?);
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
