//! Servers on loopback: an HTTP server that fails on request and counts what it sends, and S3 and a hub behind one.

// Each test uses its own part of this.
#![allow(dead_code)]

mod http;
pub mod hub;
mod s3;

pub use http::{Fault, Reply, Request, Server};
pub use s3::{Bucket, KEY_ID, S3, SECRET_KEY};
