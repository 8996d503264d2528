//! Token and position embeddings, each usable alone, and their sum.
//!
//! Under one seed their weights equal those of PyTorch's `nn.Embedding`, on every device, because
//! they are drawn on the CPU and then moved. They are ordinary trainable variables of a `VarStore`.

mod builder;
mod input;
mod position;
mod pretrained;
mod table;
mod token;

pub use builder::InputEmbeddingBuilder;
pub use input::InputEmbedding;
pub use position::PositionEmbedding;
pub use token::TokenEmbedding;
