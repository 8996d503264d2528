//! Loads the CUDA libraries that `import torch` loads, and that linking does not.
//!
//! NVRTC opens its built-ins by name, and cuDNN, cuBLAS, cuFFT and cuSPARSELt open NVRTC by name. From PyTorch's wheels
//! these are on no search path, but a library that is loaded already is found by its name alone. It happens before
//! `main`, so that it holds for a dependent crate that calls nothing but tch. It takes about 10 ms.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use tokenloom_base::{Result, ensure, error};

use crate::link::{file_holding, symbol};

/// Each library's name, and the folder that it has beside `cuda_runtime` in the wheels of CUDA 12.
const LIBRARIES: [(&str, &str); 4] = [
    ("libnvrtc.so.", "cuda_nvrtc"),
    ("libnvrtc-builtins.so.", "cuda_nvrtc"),
    ("libnvJitLink.so.", "nvjitlink"),
    ("libcusolver.so.", "cusolver"),
];

#[cfg(libtorch_cuda)]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = preload;

/// What is not found is left for the system to find, and `tokenloom doctor` says if it cannot.
#[cfg_attr(not(libtorch_cuda), expect(dead_code))]
extern "C" fn preload() {
    let Some(folder) = runtime().and_then(|runtime| Some(runtime.parent()?.to_owned())) else { return };
    for (name, package) in LIBRARIES {
        let found =
            find(&folder, name).or_else(|| find(&folder.join("../..").join(package).join("lib"), name));
        _ = found.map(|path| open(&path));
    }
}

/// The `libcudart` that libtorch loaded. The rest of its release lies beside it.
fn runtime() -> Option<PathBuf> {
    symbol(c"cudaRuntimeGetVersion").and_then(file_holding)
}

/// The latest release of the library in `folder`, which is the one with the greatest name.
fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let entries = folder.read_dir().ok()?.flatten();
    entries
        .filter(|entry| entry.file_name().as_bytes().starts_with(name.as_bytes()))
        .map(|entry| entry.path())
        .max()
}

fn open(name: &Path) -> Result<*mut c_void> {
    let text = CString::new(name.as_os_str().as_bytes()).unwrap_or_default();
    // SAFETY: these are the libraries that libtorch itself opens, and they are never closed. After a failure,
    // `dlerror` gives this thread a C string.
    unsafe {
        let library = libc::dlopen(text.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        ensure!(!library.is_null(), Torch, "{}", CStr::from_ptr(libc::dlerror()).to_string_lossy());
        Ok(library)
    }
}

/// Opens by name what libtorch opens by name, and compiles a kernel with NVRTC.
pub(crate) fn check(libtorch_folder: &Path) -> Result<()> {
    let runtime = runtime().ok_or_else(|| error!(Torch, "CUDA is not linked into this program"))?;
    let linear_algebra = libtorch_folder.join("libtorch_cuda_linalg.so");
    linear_algebra.exists().then(|| open(&linear_algebra)).transpose()?;
    let release = runtime.to_string_lossy().rsplit_once(".so.").map(|(_, release)| release.to_owned());
    let major = release.as_deref().and_then(|release| release.split('.').next()).unwrap_or_default();
    compile(open(Path::new(&format!("libnvrtc.so.{major}")))?)
}

fn compile(nvrtc: *mut c_void) -> Result<()> {
    type Program = *mut c_void;
    type Strings = *const *const c_char;
    /// The function `name` of NVRTC, as its header declares it.
    macro_rules! function {
        ($name:literal, fn($($argument:ty),*)) => {{
            let address = libc::dlsym(nvrtc, $name.as_ptr());
            ensure!(!address.is_null(), Torch, "NVRTC has no function {:?}", $name);
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) -> c_int>(address)
        }};
    }
    let (source, mut program, mut log_bytes) =
        (c"extern \"C\" __global__ void one(float* x) { *x = 1; }", null_mut(), 0);
    // SAFETY: the strings end in zero bytes, the log's buffer has the size that NVRTC asks for, and NVRTC answers a
    // program that it could not create with an error.
    let (status, log) = unsafe {
        let create = function!(
            c"nvrtcCreateProgram",
            fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings)
        );
        create(&raw mut program, source.as_ptr(), null(), 0, null(), null());
        let status = function!(c"nvrtcCompileProgram", fn(Program, c_int, Strings))(program, 0, null());
        function!(c"nvrtcGetProgramLogSize", fn(Program, *mut usize))(program, &raw mut log_bytes);
        let mut log = vec![0_u8; log_bytes + 1];
        function!(c"nvrtcGetProgramLog", fn(Program, *mut u8))(program, log.as_mut_ptr());
        function!(c"nvrtcDestroyProgram", fn(*mut Program))(&raw mut program);
        (status, log)
    };
    let log = String::from_utf8_lossy(&log);
    ensure!(
        status == 0,
        Torch,
        "NVRTC cannot compile: {}",
        log.split(['\n', '\0']).next().unwrap_or_default()
    );
    Ok(())
}
