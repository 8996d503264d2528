//! Every command and flag of the first release is still accepted, with each of its named values.

use crate::support::{Finish, Finished, tokenloom};

/// The words after a command's name. `--flag=a|b` stands for both, and `GROUP` for that group's words.
#[rustfmt::skip]
const COMMANDS: &[(&str, &str)] = &[
    ("run", "MODEL JOB --dump=x --json"),
    ("parity", "MODEL JOB --json"),
    ("diff", "a b --atol=0.5 --rtol=0.5 --json"),
    ("doctor", "--json"),
    ("batches", "JOB --stats --show --json"),
    ("encode", "INPUT --text=x --mask --length=1 --pad=left|right --render --generation-prompt"),
    ("decode", "TOKENIZER a b --config=x -c=x --lossy --bytes --json"),
    ("prepare", "INPUT --out=x -o=x --shard-size=1G --overwrite --task=0/2 --commit --json"),
    ("inspect", "INPUT SPLIT --document=1 --json"),
    ("verify", "INPUT --json"),
    ("export", "INPUT SPLIT --format=megatron|llmc|raw --out=x -o=x --shard-tokens=1 --ids-only --overwrite
        --json"),
    ("import", "INPUT --out=x -o=x --split-after=1 --split-before=1 --shard-size=1G --overwrite --json"),
    ("tokenizer train", "TRAINING --vocab-size=1 --out=x -o=x --trace"),
    ("tokenizer compare", "TRAINING --vocab-size=1,2 --corpus=x --text=x --text-file=x --dim=1 --rare-below=1
        --html=x"),
    ("curate", "READING a b --out=x -o=x --stages=normalize,pii --workers=1 --shard-size=1G --memory-limit=1G
        --config=x -c=x --set=a=1 --languages=en,zh --benchmark=x --overwrite --plan --task=0/2 --phase=1
        --commit --json"),
    ("completions", "bash"),
];

/// `--help` does not show all of these: a switch has an opposite, to override a config file.
#[rustfmt::skip]
const GROUPS: &[(&str, &str)] = &[
    ("READING", "--field=x --filter=x --documents=file|line|paragraph
        --input-format=text|jsonl|json|csv|tsv|parquet --encoding=x --literal-quotes --no-literal-quotes
        --on-error=stop|skip"),
    ("TOKENIZER", "--tokenizer=x --pattern=x --special-token=x --prefix=x --eos-token=x"),
    ("SPLIT", "--split=train|validation --validation-share=0.5"),
    ("INPUT", "a b --config=x -c=x --workers=1 READING TOKENIZER --add-special --no-add-special --eos --no-eos
        --special=text|parse --dtype=uint16|uint32 --chat --no-chat --chat-template=x --chat-variable=a=1
        --chat-var=a=1 --loss=assistant|last|all --inline-tools --no-inline-tools --allow-lost-reasoning
        --no-allow-lost-reasoning"),
    ("JOB", "INPUT SPLIT --layout=windows|blocks|random|padded|packed --max-length=1 --stride=1
        --packing=cut|best-fit --overlong=split|truncate|drop|error --attend-across --no-attend-across
        --position-ids=restart|continue --no-special-loss --special-loss --max-tokens=1 --pad-id=1
        --batch-size=1 --shuffle --no-shuffle --order=torch|torch-distributed|feistel --shuffle-documents
        --no-shuffle-documents --repack --no-repack --drop-last --no-drop-last --seed=1 --weights=0.7,0.3
        --rank=1 --world-size=1 --tail=repeat|mask|drop --epochs=1 --steps=1 --save-state=x --resume=x
        --stream --no-stream --memory-limit=1G --prefetch=1"),
    ("TRAINING", "READING a b --json --config=x -c=x --workers=1 --seed=1 --memory-limit=1G
        --algorithm=bpe|wordpiece|unigram|word|character --alphabet=bytes|characters
        --pattern=gpt2|cl100k|llama3|qwen|o200k|smollm2|whitespace --ties=smallest|first-seen --min-count=1
        --special-token=x --unknown-token=x --sample=0.5"),
    ("MODEL", "--dim=1 --vocab-size=1 --positions=learned|sinusoidal|rotary|alibi
        --device=auto|cpu|cuda|cuda:1"),
];

fn expanded(words: &str) -> Vec<String> {
    let expand = |word: &str| match (GROUPS.iter().find(|(name, _)| *name == word), word.split_once('=')) {
        (Some((_, words)), _) => expanded(words),
        (_, Some((flag, values))) => values.split('|').map(|value| format!("{flag}={value}")).collect(),
        _ => vec![word.to_owned()],
    };
    words.split_whitespace().flat_map(expand).collect()
}

/// The parser checks each word and its value as it goes, and stops at `--help` before it looks for conflicts.
fn parsed(command: &str, words: &str) -> Finished {
    tokenloom(command.split(' ')).args(expanded(words)).arg("--help").finish()
}

#[test]
fn every_flag_and_value_is_accepted() {
    for (command, words) in COMMANDS {
        let help = parsed(command, words).exits(0).stdout;
        assert!(help.contains(&format!("Usage: tokenloom {command}")), "{help}");
        parsed(command, &format!("{words} --unheard-of")).refuses(&["--unheard-of"]);
    }
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        parsed("completions", shell).exits(0);
    }
    parsed("batches", "--layout=unheard-of").refuses(&["unheard-of"]);
    for word in ["-h", "--help", "help", "-V", "--version"] {
        tokenloom([word]).finish().exits(0);
    }
}
