//! Which libtorch this process loaded, and the one reference that keeps CUDA linked.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tokenloom_base::{Result, error};

/// Nothing in tch names a symbol of `libtorch_cuda.so`, so the linker would drop the library, and
/// a machine with a GPU would quietly train on its CPU. This also reaches dependent crates, which a
/// linker flag would not.
#[cfg(libtorch_cuda)]
#[used]
static KEEP_CUDA_LINKED: unsafe extern "C" fn() -> i32 = {
    unsafe extern "C" {
        #[link_name = "_ZN2at4cuda9warp_sizeEv"]
        fn warp_size() -> i32;
    }
    warp_size
};

/// The libtorch that this process runs on.
#[derive(Clone, Debug)]
pub struct Libtorch {
    version: Option<String>,
    folder: Option<PathBuf>,
    cuda_linked: bool,
}

impl Libtorch {
    /// The loaded libtorch. It is an error if the program was built against another version, which
    /// happens when `LD_LIBRARY_PATH` names a second one or the first was upgraded in place.
    pub fn loaded() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Libtorch>> = LazyLock::new(|| Libtorch::find().checked());
        LOADED.as_ref().map_err(Clone::clone)
    }

    /// Its version, such as `2.11.0`, if it tells.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// The folder that its libraries were loaded from, if the system tells.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Whether its CUDA half is in this process. That needs no GPU; see [`cuda_devices`](crate::cuda_devices).
    pub fn cuda_linked(&self) -> bool {
        self.cuda_linked
    }

    /// Checks that the CUDA libraries which are opened by name can be found, by having NVRTC compile a kernel.
    /// That needs no GPU.
    pub fn check_cuda_libraries(&self) -> Result<()> {
        crate::preload::check(self.folder().unwrap_or(Path::new(""))).map_err(|cause| {
            error!(Torch, "{cause}; install PyTorch again, or add its CUDA libraries to LD_LIBRARY_PATH")
        })
    }

    fn find() -> Self {
        let version = symbol(c"aoti_torch_abi_version").map(|address| {
            // SAFETY: libtorch's stable C interface declares `uint64_t aoti_torch_abi_version()`.
            let packed = unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> u64>(address) }();
            // `TORCH_ABI_VERSION` in its `version.h` has these in the top three bytes.
            let [major, minor, patch, ..] = packed.to_be_bytes();
            format!("{major}.{minor}.{patch}")
        });
        let library = symbol(c"aoti_torch_device_type_cpu").and_then(file_holding);
        let folder = library.and_then(|library| library.parent().map(Path::to_owned));
        Self { version, folder, cuda_linked: symbol(c"_ZN2at4cuda9warp_sizeEv").is_some() }
    }

    fn checked(self) -> Result<Self> {
        let Some(built) = option_env!("TOKENLOOM_LIBTORCH_VERSION") else { return Ok(self) };
        // A libtorch that is loaded dynamically and has no version to give is an old one.
        let found = self.version().or(self.folder().map(|_| "2.8 or older")).unwrap_or(built);
        if found == built || std::env::var_os("LIBTORCH_BYPASS_VERSION_CHECK").is_some() {
            return Ok(self);
        }
        let place = self.folder().map(|folder| format!(" from {}", folder.display())).unwrap_or_default();
        Err(error!(
            Torch,
            "this program was built for libtorch {built}, but loaded {found}{place}; \
             set LD_LIBRARY_PATH to the lib folder of {built}, or build again"
        ))
    }
}

pub(crate) fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: `name` ends in a zero byte, and the call only searches the loaded libraries.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then_some(address)
}

pub(crate) fn file_holding(address: *mut c_void) -> Option<PathBuf> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: when `dladdr` returns other than 0 it has filled `info`, and `dli_fname` is a C string
    // that lasts while the library is loaded. libtorch is never unloaded.
    let file = unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| CStr::from_ptr(info.assume_init().dli_fname))
    }?;
    file.to_str().ok().map(PathBuf::from)
}
