//! Conversations to ids, with the loss on the assistant.
