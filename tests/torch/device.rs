//! Choosing a device. Each test holds with a GPU and without one.

use tokenloom::tch::Device;
use tokenloom::{ErrorKind, Libtorch, choose_device, cuda_devices};

use crate::support::assert_mentions;

#[test]
fn auto_says_what_it_chose_and_why() {
    let choice = choose_device("auto").unwrap();
    assert_eq!(choice.device(), Device::cuda_if_available());
    assert_mentions(&choice.to_string(), &[&choice.name(), "auto: CUDA"]);
    assert_eq!(choose_device("cpu").unwrap().to_string(), "cpu");
}

#[test]
fn cuda_is_never_quietly_the_cpu() {
    let linked = Libtorch::loaded().unwrap().cuda_linked();
    match cuda_devices() {
        Ok(count) => {
            assert_eq!(choose_device("cuda").unwrap().device(), Device::Cuda(0));
            let message = choose_device(&format!("cuda:{count}")).unwrap_err().to_string();
            assert_mentions(&message, &["the last GPU"]);
        }
        Err(_) => {
            let message = choose_device("cuda").unwrap_err().to_string();
            assert_mentions(
                &message,
                if linked { &["CUDA is linked", "driver"] } else { &["is not linked"] },
            );
            assert!(!message.contains('\n'), "{message}");
        }
    }
}

#[test]
fn an_unknown_name_is_refused() {
    for name in ["gpu", "", "cuda:", "cuda:-1", "cuda:x", "cuda0"] {
        assert_eq!(choose_device(name).unwrap_err().kind(), ErrorKind::Settings, "{name}");
    }
}
