//! Real S3 servers, with dummy keys, and buckets on them that the program reaches through a proxy of its own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Request, Server};
use crate::remote::{Files, files_in, isolated};
use crate::support::{Scratch, python};

pub const KEY_ID: &str = "dummy-key-id";
pub const SECRET_KEY: &str = "dummy-secret-key";

/// It stops when this is dropped, or this process ends, since either closes its stdin.
pub struct S3 {
    address: String,
    /// What lets the tests' own requests in.
    authorization: Option<&'static str>,
    process: Child,
    _folder: Option<Scratch>,
}

impl S3 {
    /// It checks no signature, and refuses a request with none unless the object is public.
    pub fn moto() -> Self {
        let mut command = python(include_str!("serve_s3.py"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let address = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let address = address.expect("moto did not start; run ./x setup").unwrap();
        Self { address, authorization: Some("any"), process, _folder: None }
    }

    /// SeaweedFS, if `weed` is on `PATH`. It checks the signature of a request that has one.
    pub fn seaweed() -> Option<Self> {
        std::env::split_paths(&std::env::var_os("PATH")?).find(|folder| folder.join("weed").is_file())?;
        let folder = Scratch::new();
        let keys = json!([{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]);
        let users = json!({"identities": [
            {"name": "user", "credentials": keys, "actions": ["Admin"]},
            {"name": "anonymous", "actions": ["Admin"]},
        ]});
        let mut command = Command::new("sh");
        command.args(["-c", r#"weed "$@" & read -r _; kill -9 $!; wait"#, "sh", "server", "-s3"]);
        command.args([
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ]);
        command.args(["-master.volumeSizeLimitMB=64", "-volume.max=100", "-dir=."]);
        command.arg(format!("-s3.config={}", folder.write("users.json", users.to_string())));
        let names = ["s3", "master", "volume", "filer"]
            .map(|part| [format!("{part}.port"), format!("{part}.port.grpc")]);
        let free = |name| (name, TcpListener::bind("127.0.0.1:0").unwrap());
        let listeners: Vec<_> = names.as_flattened().iter().map(free).collect();
        let address = listeners[0].1.local_addr().unwrap().to_string();
        command.args(
            listeners
                .into_iter()
                .map(|(name, free)| format!("-{name}={}", free.local_addr().unwrap().port())),
        );
        command.current_dir(folder.root()).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let server =
            Self { address, authorization: None, process: command.spawn().unwrap(), _folder: Some(folder) };
        let started = Instant::now();
        let puts = |target| {
            Request::new("PUT", target, "").send(&server.address).is_ok_and(|reply| reply.status == 200)
        };
        while !(puts("/ready") | puts("/ready/now")) {
            assert!(started.elapsed() < Duration::from_secs(120), "SeaweedFS did not start");
            std::thread::sleep(Duration::from_millis(200));
        }
        Some(server)
    }

    pub fn bucket(&self, name: &str) -> Bucket {
        let bucket = Bucket {
            name: name.into(),
            proxy: Server::before(&self.address),
            home: Scratch::new(),
            address: self.address.clone(),
            authorization: self.authorization,
        };
        bucket.send("PUT", "", &[], &[]);
        bucket
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        // This closes its stdin first.
        let _ = self.process.wait();
    }
}

/// Its own methods go straight to the server, so the proxy counts and fails only what the program asks.
pub struct Bucket {
    pub name: String,
    pub proxy: Server,
    /// The program's home, working and temporary folder.
    pub home: Scratch,
    address: String,
    authorization: Option<&'static str>,
}

impl Bucket {
    /// An empty one, on the moto that all tests share.
    pub fn new() -> Self {
        static MOTO: LazyLock<S3> = LazyLock::new(S3::moto);
        static COUNT: AtomicU64 = AtomicU64::new(0);
        MOTO.bucket(&format!("bucket{}", COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    /// What leads a program to it.
    pub fn variables(&self) -> [(&'static str, &str); 3] {
        [
            ("AWS_ENDPOINT_URL", &self.proxy.url),
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ]
    }

    /// The program, with those variables and none of the user's.
    pub fn tokenloom(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = isolated(&self.home, args);
        command.envs(self.variables());
        command
    }

    /// The same for words with blanks between them, in which `@/` stands for the bucket.
    pub fn command(&self, line: &str) -> Command {
        self.tokenloom(line.replace("@/", &self.url("")).split(' '))
    }

    pub fn put(&self, key: &str, bytes: impl AsRef<[u8]>) {
        self.send("PUT", &encoded(key), &[], bytes.as_ref());
    }

    /// The same, for requests without keys too.
    pub fn put_public(&self, key: &str, bytes: impl AsRef<[u8]>) {
        self.send("PUT", &encoded(key), &[("x-amz-acl", "public-read")], bytes.as_ref());
    }

    /// Uploads what `folder` holds to the folder `key`.
    pub fn put_folder(&self, key: &str, folder: impl AsRef<Path>) {
        files_in(folder).iter().for_each(|(name, bytes)| self.put(&format!("{key}/{name}"), bytes));
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.send("GET", &encoded(key), &[], &[])
    }

    pub fn remove(&self, key: &str) {
        self.send("DELETE", &encoded(key), &[], &[]);
    }

    /// The names of the first thousand objects below the folder `key`.
    pub fn names(&self, key: &str) -> Vec<String> {
        let page =
            String::from_utf8(self.send("GET", &format!("?list-type=2&prefix={key}%2F"), &[], &[])).unwrap();
        let keys = page.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap());
        keys.map(|own| own[key.len() + 1..].into()).filter(|name: &String| !name.ends_with('/')).collect()
    }

    /// Downloads the folder `key`.
    pub fn files(&self, key: &str) -> Files {
        self.names(key).into_iter().map(|name| (name.clone(), self.get(&format!("{key}/{name}")))).collect()
    }

    fn send(&self, method: &str, target: &str, headers: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
        let slash = if target.is_empty() || target.starts_with('?') { "" } else { "/" };
        let headers = headers.iter().copied().chain(self.authorization.map(|value| ("authorization", value)));
        let headers: BTreeMap<_, _> = headers.map(|(name, value)| (name.into(), value.into())).collect();
        let request =
            Request { headers, ..Request::new(method, &format!("/{}{slash}{target}", self.name), body) };
        let reply = request.send(&self.address).unwrap();
        assert!(
            reply.status < 300,
            "{method} {target}: {} {}",
            reply.status,
            String::from_utf8_lossy(&reply.body)
        );
        reply.body
    }
}

fn encoded(key: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/.-_".contains(&byte);
    key.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}
