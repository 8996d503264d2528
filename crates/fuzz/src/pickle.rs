//! The pickle inside a file of `torch.save`.

use tokenloom_data::pickle::Pickle;

use crate::{Target, accepted};

/// Any bytes as a pickled `state_dict`.
pub const PICKLE: Target = Target { check: read, seeds };

fn read(input: &[u8]) -> bool {
    let Some(pickle) = accepted(Pickle::read(input)) else { return false };
    accepted(pickle.texts());
    let Some(tensors) = accepted(pickle.tensors()) else { return false };
    assert!(tensors.iter().all(|(_, view)| pickle.storages.contains_key(view.key)));
    !tensors.is_empty()
}

fn seeds() -> Vec<Vec<u8>> {
    let tensor: &[u8] = b"ctorch._utils\n_rebuild_tensor_v2\nq\x01((X\x07\0\0\0storagectorch\nFloatStorage\n\
        X\x01\0\0\x000X\x03\0\0\0cpuK\x06tQK\0K\x02K\x03\x86K\x03K\x01\x86\x89ccollections\nOrderedDict\n)RtRq\x02";
    vec![
        [b"\x80\x02ccollections\nOrderedDict\nq\0)RX\x01\0\0\0w", tensor, b"s."].concat(),
        [b"\x80\x04}(\x8c\x05model](", tensor, b"h\x02Ne\x8c\x04stepM\0\x01u."].concat(),
    ]
}
