//! Embeddings to and from files: our own under PyTorch's names, and GPT-2's.

use std::collections::HashMap;

use tokenloom::tch::{Device, Kind, Tensor, kind::FLOAT_CPU, nn};
use tokenloom::train::{load_weights, save_weights};
use tokenloom::{InputEmbedding, Layout, SAMPLE_TEXT, Store, Tokenizer};

use super::{first_batch, global_generator};
use crate::support::{Finish, Scratch, assert_mentions, python, test_data};

#[test]
fn pytorch_loads_our_weights_and_we_load_its() {
    const PYTORCH: &str = "
import sys, torch
from safetensors.torch import load_file, save_file
model = torch.nn.ModuleDict({'token_embedding': torch.nn.Embedding(9, 3), 'position_embedding': torch.nn.Embedding(4, 3)})
model.load_state_dict(load_file(sys.argv[1]))
save_file({name: 2 * weight for name, weight in model.state_dict().items()}, sys.argv[1])
";
    let (scratch, variables, generator) =
        (Scratch::new(), nn::VarStore::new(Device::Cpu), global_generator());
    let embed = InputEmbedding::builder().vocab_size(9).max_length(4).dim(3).build(variables.root()).unwrap();
    drop(generator);
    let (file, ids) = (scratch.path("weights.safetensors"), Tensor::from_slice(&[8_i64, 0, 3, 3]));
    let before = embed.forward_ids(&ids).unwrap();
    save_weights(&variables, &file).unwrap();
    python(PYTORCH).arg(&file).finish().exits(0);
    load_weights(&variables, &file).unwrap();
    assert!(embed.forward_ids(&ids).unwrap().equal(&(before * 2)));
}

/// Saves what transformers' GPT-2 gives its first block, for the ids and positions in the second file.
const TRANSFORMERS: &str = "
import sys, torch
from safetensors.torch import load_file, save_file
from transformers import GPT2Config, GPT2LMHeadModel
model, file, make = sys.argv[1:]
if make == 'true':
    GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=32)).save_pretrained(model)
batch, gpt2 = load_file(file), GPT2LMHeadModel.from_pretrained(model.removeprefix('hf:')).eval()
output = gpt2.transformer(batch['inputs'], position_ids=batch['position_ids'], output_hidden_states=True)
save_file({'embeddings': output.hidden_states[0]}, file)
";

fn input_embeddings_equal_those_of_transformers(model: &str, make: bool) {
    let load = || InputEmbedding::from_gpt2(model, nn::VarStore::new(Device::Cpu).root()).unwrap();
    // A model from the hub is loaded here first, so that it is our side that fetches it.
    let (scratch, fetched) = (Scratch::new(), (!make).then(load));
    let sentences = SAMPLE_TEXT.split_inclusive('.').map(|text| Tokenizer::gpt2().encode(text).unwrap());
    let batch = first_batch(Layout::packed(32), 4, Store::from_documents(sentences));
    let file = scratch.path("batch.safetensors");
    Tensor::write_safetensors(&batch.named_tensors().collect::<Vec<_>>(), &file).unwrap();
    python(TRANSFORMERS).args([model, &file, &make.to_string()]).finish().exits(0);

    let theirs: HashMap<_, _> = Tensor::read_safetensors(&file).unwrap().into_iter().collect();
    let ours = fetched.unwrap_or_else(load).forward(&batch).unwrap();
    assert!(ours.equal(&theirs["embeddings"]) && ours.requires_grad());
}

#[test]
fn a_folder_that_transformers_saved_gives_its_input_embeddings() {
    input_embeddings_equal_those_of_transformers(&Scratch::new().path("model"), true);
}

/// It fetches 548 MB once, so it runs only where tests may use outside data.
#[test]
fn the_real_gpt2_from_the_hub_gives_its_input_embeddings() {
    if test_data("").is_some() {
        input_embeddings_equal_those_of_transformers("hf:openai-community/gpt2", false);
    }
}

#[test]
fn a_file_that_is_missing_cut_or_of_another_layout_is_an_error_and_adds_no_variable() {
    let (scratch, variables) = (Scratch::new(), nn::VarStore::new(Device::Cpu));
    let file = |name: &str, positions: (&str, Tensor)| {
        let tensors = [("wte.weight", Tensor::ones([9, 4], FLOAT_CPU)), positions];
        Tensor::write_safetensors(&tensors, scratch.path(name)).unwrap();
        scratch.path(name)
    };
    let ones = |shape: &[i64]| Tensor::ones(shape, FLOAT_CPU);
    let whole = std::fs::read(file("whole", ("wpe.weight", ones(&[2, 4])))).unwrap();
    for (model, words) in [
        (scratch.path(""), &["model.safetensors"][..]),
        (scratch.write("cut", &whole[..whole.len() - 1]), &[".weight", "cut"]),
        (file("other", ("rope", ones(&[2]))), &["`wpe.weight`", "layout"]),
        (file("wide", ("wpe.weight", ones(&[2, 5]))), &["[9, 4]", "[2, 5]"]),
        (file("flat", ("wpe.weight", ones(&[4]))), &["`wpe.weight` is F32 [4]"]),
        (file("whole numbers", ("wpe.weight", ones(&[2, 4]).to_kind(Kind::Int))), &["I32", "floats"]),
        ("hf:owner/name/more".into(), &["names no model"]),
        ("hf:".into(), &["names no model"]),
    ] {
        assert_mentions(&InputEmbedding::from_gpt2(model, variables.root()).unwrap_err().to_string(), words);
    }
    assert!(variables.is_empty());
}
