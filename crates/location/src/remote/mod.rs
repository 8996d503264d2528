//! The clients: for object storage, for any HTTP server, and for the Hugging Face hub. All requests go through `http`.

pub mod bucket;
mod http;
mod hub;
mod process;
mod web;

pub use self::hub::Repository;
use crate::object::Service;
use crate::retry::Failure;
use crate::url::{Host, Url};

pub fn service(url: &Url) -> Result<&'static dyn Service, Failure> {
    Ok(match url.host {
        Host::Bucket { .. } => &bucket::Buckets,
        Host::Web { .. } => &web::Web,
        Host::Dataset { .. } => &hub::Datasets,
    })
}

fn first_set(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
}

fn is_on(names: &[&str]) -> bool {
    first_set(names).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}
