//! `tokenloom run` and `tokenloom doctor`, as a user starts them.

use std::collections::BTreeMap;

use serde_json::json;
use tokenloom::tch::Tensor;
use tokenloom::{Libtorch, SAMPLE_TEXT, Tokenizer, cuda_devices};

use crate::support::{Finish, Finished, ROOT, Scratch, assert_mentions, python, tokenloom};

fn run(args: &[&str]) -> Finished {
    tokenloom(["run", "--dim", "4"]).args(args).finish()
}

fn dump(path: &str) -> BTreeMap<String, Tensor> {
    Tensor::read_safetensors(path).unwrap().into_iter().collect()
}

#[test]
fn with_no_input_it_embeds_the_sample_and_says_so() {
    let tokens = Tokenizer::gpt2().encode(SAMPLE_TEXT).unwrap().len();
    let windows = (tokens - 256).div_ceil(128);
    let summary = tokenloom(["run", "--json"]).finish().json();
    assert_eq!((&summary["data_tokens"], &summary["tokens"]), (&json!(tokens), &json!(windows * 256)));
    assert_eq!(
        (&summary["batches"], &summary["shape"]),
        (&json!(windows.div_ceil(4)), &json!([4, 256, 256]))
    );

    let printed = run(&[]).exits(0);
    assert_mentions(&printed.stdout, &["(auto: ", "[4, 256, 4]"]);
    assert_mentions(&printed.stderr, &["built-in sample"]);
}

#[test]
fn a_dump_holds_what_the_reference_program_makes() {
    const REFERENCE: &str = "
import sys, tiktoken, torch
from safetensors.torch import load_file
ids = torch.tensor(tiktoken.get_encoding('r50k_base').encode(open(sys.argv[1], encoding='utf-8').read()))
torch.manual_seed(7)
token, position = torch.nn.Embedding(50257, 4), torch.nn.Embedding(64, 4)
torch.manual_seed(7)
windows = [(ids[at:at + 64], ids[at + 1:at + 65]) for at in range(0, len(ids) - 64, 32)]
loader = torch.utils.data.DataLoader(windows, 4, shuffle=True)
expected = {'token_embedding.weight': token.weight, 'position_embedding.weight': position.weight}
for step, (x, y) in enumerate([*loader, *loader]):
    expected |= {f'inputs.{step}': x, f'targets.{step}': y, f'embeddings.{step}': token(x) + position(torch.arange(64))}
torch.testing.assert_close(load_file(sys.argv[2]), expected, rtol=0, atol=0)
";
    let scratch = Scratch::new();
    let (text, file) = (scratch.write("text.txt", SAMPLE_TEXT), scratch.path("run.safetensors"));
    run(&[&text, "--max-length", "64", "--seed", "7", "--epochs", "2", "--dump", &file]).exits(0);
    python(REFERENCE).args([text, file]).finish().exits(0);
}

#[test]
fn a_resumed_run_goes_on_with_the_next_batch() {
    let scratch = Scratch::new();
    let [whole, rest, state] = ["whole", "rest", "state.json"].map(|name| scratch.path(name));
    let job = |args: &[&str]| run(&[&["--layout", "packed", "--max-length", "16"], args].concat()).exits(0);
    job(&["--steps", "3", "--dump", &whole]);
    job(&["--steps", "2", "--save-state", &state]);
    job(&["--steps", "1", "--resume", &state, "--dump", &rest]);
    for name in ["inputs", "position_ids", "segment_ids", "embeddings"] {
        assert_eq!(dump(&rest)[&format!("{name}.0")], dump(&whole)[&format!("{name}.2")]);
    }
}

#[test]
fn a_mixture_reports_its_sources() {
    let scratch = Scratch::new();
    let [a, b] = ["a.txt", "b.txt"].map(|name| scratch.write(name, SAMPLE_TEXT));
    let summary = run(&[&a, &b, "--weights", "3,1", "--steps", "5", "--json"]).json();
    assert_eq!((&summary["sources"][0]["rows"], &summary["sources"][1]["rows"]), (&json!(15), &json!(5)));
}

#[test]
fn sources_are_reported_by_the_names_in_the_config() {
    let summary =
        run(&["--config", &format!("{ROOT}/configs/mixture.toml"), "--steps", "1", "--json"]).json();
    assert_eq!([&summary["sources"][0]["name"], &summary["sources"][1]["name"]], ["prose", "code"]);
}

#[test]
fn a_stream_tells_of_the_conversations_that_it_drops() {
    let scratch = Scratch::new();
    let record = |answer: &str| format!("{}\n", json!({"prompt": "Well?", "completion": answer}));
    let chats = scratch.write("chats.jsonl", record("Yes.") + &record(&"No. ".repeat(100)));
    let job = ["--config", &format!("{ROOT}/configs/chat.toml"), &chats, "--stream"];
    assert_mentions(&run(&job).exits(0).stderr, &["1 conversations are longer than a row"]);
}

#[test]
fn bad_input_is_one_message_and_exit_2_and_keeps_an_older_dump() {
    let scratch = Scratch::new();
    let older = scratch.write("older.safetensors", "older");
    for (args, words) in [
        (&[&*scratch.path("gone.txt")][..], &["gone.txt"][..]),
        (&[&scratch.write("short.txt", "a b c")], &["3 tokens", "256"]),
        (&["--dim", "99999999999"], &["50257 x 99999999999", "GB"]),
        (&["--dim", "0"], &["50257 x 0"]),
        (&["--vocab-size", "1000"], &["1000 rows", "50257"]),
        (&["--device", "gpu"], &["`gpu`", "cuda:N"]),
        (&["--dump", &scratch.path("no/folder.safetensors")], &["cannot write", "folder.safetensors"]),
        (&["--dump", &scratch.path("")], &["not a regular file"]),
    ] {
        run(&[&["--dump", &older], args].concat()).refuses(words);
    }
    assert_eq!(std::fs::read(older).unwrap(), b"older");
    assert_eq!(std::fs::read_dir(scratch.root()).unwrap().count(), 2);
}

#[test]
fn cuda_runs_on_a_gpu_or_says_what_is_missing() {
    let finished = run(&["--device", "cuda", "--json"]);
    match cuda_devices() {
        Ok(_) => assert_eq!(finished.json()["device"], "cuda:0"),
        Err(missing) => finished.refuses(&[&missing.to_string()]),
    }
}

#[test]
fn doctor_names_the_libtorch_the_link_and_the_gpus() {
    let libtorch = Libtorch::loaded().unwrap();
    let found = tokenloom(["doctor", "--json"]).finish().json();
    assert_eq!(
        (&found["libtorch"], &found["cuda_linked"]),
        (&json!(libtorch.version()), &json!(libtorch.cuda_linked()))
    );
    assert_eq!(found["gpus"], cuda_devices().unwrap_or(0));
    let advice = cuda_devices().map_or_else(|missing| missing.to_string(), |_| "cuda:0".into());
    assert_mentions(&tokenloom(["doctor"]).finish().exits(0).stdout, &[libtorch.version().unwrap(), &advice]);
}
