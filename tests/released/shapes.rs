//! The notation of `api.rs`. Each macro only has to type-check. Generic parameters stand in `[ ]`.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokenloom::Error;

macro_rules! alias {
    ($name:ident = $($bounds:tt)+) => {
        pub trait $name: $($bounds)+ {}
        impl<T: $($bounds)+> $name for T {}
    };
}
alias! { Auto = Send + Sync + Unpin + UnwindSafe + RefUnwindSafe }
alias! { Plain = Auto + Clone + Debug }
alias! { Serde = Serialize + DeserializeOwned }
alias! { Choice = Plain + Copy + Eq + Hash + Display + FromStr<Err = Error> + Serde }

/// Both crates have these names. One that meant two different items would be ambiguous where it is used.
macro_rules! reexported {
    ($($name:ident),+) => {
        #[allow(unused_imports)]
        mod root { pub use tokenloom::{$($name),+}; }
        #[allow(unused_imports)]
        mod own { pub use tokenloom_data::{$($name),+}; }
        #[allow(unused_imports)]
        pub use self::{own::*, root::*};
    };
}

/// Two spellings of one type.
macro_rules! same {
    ([$($generics:tt)*] $a:ty, $b:ty) => {
        const _: () = { fn check<$($generics)*>(a: *mut $a) -> *mut $b { a } };
    };
    ($a:ty, $b:ty) => { same! { [] $a, $b } };
}

macro_rules! traits {
    ($([$($generics:tt)*])? $type:path: $($bounds:tt)+) => {
        const _: () = { fn check<$($($generics)*)?>(value: $type) -> impl $($bounds)+ { value } };
    };
}

/// Raw pointers, because a reference would coerce from another type.
macro_rules! fields {
    ($([$($generics:tt)*])? $type:path: $($name:tt: $field:ty),+) => {
        const _: () = {
            fn check<$($($generics)*)?>(value: $type) { $(let _: *const $field = &raw const value.$name;)+ }
        };
    };
}

/// Variants without fields, in their order, which `as usize` and a derived `Ord` show.
macro_rules! variants {
    ($type:ident: $($name:ident),+) => {
        const _: () = {
            let (all, mut index) = ([$($type::$name),+], 0);
            while index < all.len() {
                assert!(all[index] as usize == index, "a released variant has moved; add new ones last");
                index += 1;
            }
        };
    };
}

/// An enum that flags and config files spell.
macro_rules! choice {
    ($type:ident: $($name:ident),+) => {
        variants! { $type: $($name),+ }
        traits! { $type: Choice }
        methods! { $type: name(Self) -> &'static str }
        const _: &[&str] = $type::NAMES;
    };
}

/// Methods that fit a function pointer.
macro_rules! methods {
    ($([$($generics:tt)*])? $type:path:
        $($name:ident $(<$life:lifetime>)? ($($input:ty),*) $(-> $output:ty)?),+
    ) => {
        const _: () = {
            trait Check { fn check(); }
            impl<$($($generics)*)?> Check for $type {
                fn check() { $(let _: $(for<$life>)? fn($($input),*) $(-> $output)? = Self::$name;)+ }
            }
        };
    };
}

/// Methods that are generic or return `impl Trait`. Each is called by a function with the released signature.
macro_rules! generic {
    ($type:path: $(
        $name:ident $([$($generics:tt)*])? $(::<$($named:ident),+>)? ($($argument:ident: $input:ty),*)
        $(-> $output:ty)?
    ),+) => {
        const _: () = { $(
            fn $name<$($($generics)*)?>($($argument: $input),*) $(-> $output)? {
                <$type>::$name $(::<$($named),+>)? ($($argument),*)
            }
        )+ };
    };
}

/// The same for free functions.
#[cfg(feature = "torch")]
macro_rules! functions {
    ($($name:ident $([$($generics:tt)*])? ($($argument:ident: $input:ty),*) -> $output:ty),+) => {$(
        const _: () = {
            fn check<$($($generics)*)?>($($argument: $input),*) -> $output { $name($($argument),*) }
        };
    )+};
}
