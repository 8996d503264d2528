//! Which keys a request carries, and that none is ever shown. The three clouds are mocks here, but for S3's objects.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::servers::{Bucket, Fault, KEY_ID, Reply, Request, SECRET_KEY, Server};
use super::{files_in, isolated, records};
use crate::support::{Finish, Finished, Scratch};

const INSTANCE: &str = "TOKENLOOM_INSTANCE_CREDENTIALS";

/// Stands in for each cloud's metadata service, by the routes in their documentation.
fn metadata(request: &Request) -> Reply {
    let answer = match &*request.path() {
        "/latest/api/token" => return Reply::new(200, "session"),
        "/latest/meta-data/iam/security-credentials/" => return Reply::new(200, "role"),
        "/latest/meta-data/iam/security-credentials/role" => json!({
            "AccessKeyId": "from-instance", "SecretAccessKey": "x", "Token": "y", "Expiration": "2100-01-01T00:00:00Z"
        }),
        _ => json!({"access_token": "from-instance", "expires_in": 3600, "expires_on": "4102444800"}),
    };
    Reply::new(200, answer.to_string())
}

/// One blob, `in/a.txt`, by the reference of Azure's REST API.
fn azure(request: &Request) -> Reply {
    const DATE: &str = "Thu, 01 Jan 2026 00:00:00 GMT";
    let properties = format!(
        "<Last-Modified>{DATE}</Last-Modified><Etag>0x1</Etag><Content-Length>2</Content-Length><Content-Type>text/plain</Content-Type>"
    );
    let blob = format!("<Blob><Name>in/a.txt</Name><Properties>{properties}</Properties></Blob>");
    match (&*request.path(), request.parameter("comp").as_deref()) {
        (_, Some("list")) => Reply::new(
            200,
            format!("<EnumerationResults><Blobs>{blob}</Blobs><NextMarker/></EnumerationResults>"),
        ),
        ("/container/in/a.txt", _) => {
            Reply::file(request, b"hi").with("etag", "\"0x1\"").with("last-modified", DATE)
        }
        _ => Reply::new(404, "").with("x-ms-error-code", "BlobNotFound"),
    }
}

#[test]
fn a_star_may_match_nothing_on_azure() {
    let (home, blobs) = (Scratch::new(), Server::start(azure));
    let mut encode = isolated(&home, ["encode", "az://container/in/a.txt*"]);
    encode.env("AZURE_STORAGE_ENDPOINT", &blobs.url).env("AZURE_STORAGE_ACCOUNT_NAME", "a");
    assert_eq!(encode.finish().json_lines().len(), 1);
}

#[test]
fn azures_command_gives_the_keys_on_request() {
    let (home, instance, blobs) = (Scratch::new(), Server::start(metadata), Server::start(azure));
    let token =
        json!({"accessToken": "from-az", "expiresOn": "2200-01-01 00:00:00.000000", "tokenType": "Bearer"});
    let stand_in = home.write("az", format!("#!/bin/sh\necho '{token}'\n"));
    std::fs::set_permissions(stand_in, PermissionsExt::from_mode(0o755)).unwrap();
    for (name, value) in [("AZURE_USE_AZURE_CLI", "true"), ("AZURE_CREDENTIAL_TYPE", "azure_cli")] {
        let mut encode = isolated(&home, ["encode", "az://container/in/a.txt"]);
        encode.env("AZURE_STORAGE_ENDPOINT", &blobs.url).env("AZURE_STORAGE_ACCOUNT_NAME", "a");
        encode.env("AZURE_MSI_ENDPOINT", &instance.url).env("PATH", home.root()).env(name, value);
        assert_eq!(encode.finish().json_lines().len(), 1, "{name}");
        let requests = blobs.take_requests();
        assert!(requests.iter().all(|asked| asked.header("authorization") == "Bearer from-az"), "{name}");
    }
    assert!(instance.take_requests().is_empty());
}

#[test]
fn the_instance_is_asked_for_keys_only_on_request() {
    let (bucket, instance, blobs) = (Bucket::new(), Server::start(metadata), Server::start(azure));
    bucket.put_public("in/a.txt", "hi");
    let (s3, mock, host) = (&*bucket.proxy.url, &*instance.url, &instance.url["http://".len()..]);
    let clouds = [
        (
            bucket.url("in"),
            &bucket.proxy,
            [("AWS_ENDPOINT_URL", s3), ("AWS_METADATA_ENDPOINT", mock), ("AWS_REGION", "x")],
        ),
        // Google's XML API lists and reads as S3 does.
        (
            format!("gs://{}/in", bucket.name),
            &bucket.proxy,
            [("GOOGLE_BASE_URL", s3), ("GCE_METADATA_HOST", host), ("GCE_METADATA_IP", host)],
        ),
        (
            "az://container/in".into(),
            &blobs,
            [
                ("AZURE_STORAGE_ENDPOINT", &blobs.url),
                ("AZURE_MSI_ENDPOINT", mock),
                ("AZURE_STORAGE_ACCOUNT_NAME", "a"),
            ],
        ),
    ];
    for (url, server, variables) in clouds {
        let mut encode = isolated(&bucket.home, ["encode", &url]);
        encode.envs(variables).env("AWS_ACCESS_KEY_ID", "");
        let keys = || {
            Vec::from_iter(
                server.take_requests().iter().map(|asked| asked.header("authorization").to_owned()),
            )
        };
        assert_eq!(encode.finish().json_lines().len(), 1, "{url}");
        assert!(keys().iter().all(String::is_empty) && instance.take_requests().is_empty(), "{url}");

        server.fail(|_| Fault::Answer(Reply::new(403, "")));
        encode.finish().refuses(&[&url, "403", "without keys", INSTANCE]);
        assert!(keys().iter().all(String::is_empty) && instance.take_requests().is_empty(), "{url}");
        server.mend();

        assert_eq!(encode.env(INSTANCE, "1").finish().json_lines().len(), 1, "{url}");
        assert!(keys().iter().all(|key| key.contains("from-instance")), "{url}");
        assert!(!instance.take_requests().is_empty(), "{url}");
    }
}

#[test]
fn a_bucket_in_another_region_is_found() {
    let bucket = Bucket::new();
    bucket.put("a.txt", "hi");
    let moved = Fault::Answer(Reply::new(301, "").with("x-amz-bucket-region", "eu-north-1"));
    let is_signed_for_it = |request: &Request| request.header("authorization").contains("/eu-north-1/");
    bucket.proxy.fail(move |request| if is_signed_for_it(request) { Fault::None } else { moved.clone() });
    assert_eq!(bucket.command("encode @/a.txt").finish().json_lines().len(), 1);
    assert_eq!(bucket.proxy.take_requests().iter().filter(|request| !is_signed_for_it(request)).count(), 1);
}

#[test]
fn keys_for_one_folder_are_enough_to_read_it() {
    let bucket = Bucket::new();
    bucket.put("in/a.txt", "hi");
    bucket.proxy.fail(|request| {
        match request.target.contains("/in/") || request.target.contains("prefix=in%2F") {
            true => Fault::None,
            false => Fault::Answer(Reply::new(403, "")),
        }
    });
    assert_eq!(bucket.command("encode @/in").finish().json_lines().len(), 1);
}

#[track_caller]
fn shows_no_key(finished: Finished) -> Finished {
    let shown = format!("{finished:?}");
    assert!(!["hush", KEY_ID, SECRET_KEY].iter().any(|key| shown.contains(key)), "{shown}");
    finished
}

#[test]
fn keys_in_a_url_are_sent_and_never_shown_or_saved() {
    let (home, text) = (Scratch::new(), records(30, 1) + "not JSON\n");
    let server =
        Server::start(move |request| match (request.header("authorization"), request.parameter("sig")) {
            // user:hush
            ("Basic dXNlcjpodXNo", Some(_)) if request.path() == "/a.jsonl" => {
                Reply::file(request, text.as_bytes())
            }
            _ => Reply::new(403, format!("{request:?}")),
        });
    let url = |name: &str| format!("{}/{name}?sig=hush", server.url.replace("//", "//user:hush@"));
    let run =
        |line: String| shows_no_key(isolated(&home, line.split(' ')).env("TOKENLOOM_RETRIES", "0").finish());
    let input = url("a.jsonl");
    run(format!("prepare {input} {input} --on-error skip --out store --json")).exits(0);
    run(format!("curate {input} --on-error skip --out clean --stages length")).exits(0);
    run(format!("batches {input} --on-error skip --steps 1 --max-length 8 --save-state state.json")).exits(0);
    run(format!("tokenizer train {input} --on-error skip --algorithm word --out words.json")).exits(0);
    for (name, bytes) in files_in(home.root()) {
        assert!(!String::from_utf8_lossy(&bytes).contains("hush"), "{name}");
    }
    let shown = format!("{}/", server.url);
    for command in ["encode", "batches", "inspect", "verify", "prepare --out x", "curate --out x"] {
        run(format!("{command} {input}"));
        run(format!("{command} {}", url("b.jsonl"))).refuses(&[&shown, "403"]);
        for malformed in
            ["s3://id:hush/x@b/a", "az://c/a?sv=1&sig=hush", "ftp://u:hush@h/a", "https://u:hush/x@h/a"]
        {
            run(format!("{command} {malformed}")).exits(2);
        }
    }
    run(format!("prepare {input} --out {}", url("out"))).refuses(&["can only be read"]);
    server.fail(|_| Fault::Drop);
    run(format!("encode {input}")).refuses(&[&shown, "connection"]);
}

#[test]
fn keys_in_the_environment_are_never_shown() {
    let bucket = Bucket::new();
    bucket.proxy.fail(|request| {
        let body = format!("<Error><Code>SignatureDoesNotMatch</Code><Message>{request:?}</Message></Error>");
        Fault::Answer(Reply::new(403, body))
    });
    let refused = |url: &str, variables: &[(&str, &str)]| {
        shows_no_key(
            bucket.tokenloom(["prepare", url, "--out", "out"]).envs(variables.iter().copied()).finish(),
        )
    };
    let token = [("AWS_SESSION_TOKEN", "hush-hush")];
    refused(&bucket.url("*.txt"), &token).refuses(&[&bucket.name, "403", "SignatureDoesNotMatch"]);
    let account = [("AZURE_STORAGE_ENDPOINT", &*bucket.proxy.url), ("AZURE_STORAGE_ACCOUNT_NAME", "a")];
    refused("az://c/a", &[account[0], account[1], ("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hush")])
        .refuses(&["403"]);
    assert!(bucket.proxy.take_requests().last().unwrap().target.contains("sig=hush"));
    refused("az://c/a", &account[..1]).refuses(&["AZURE_STORAGE_ACCOUNT_NAME"]);
    let google = ("GOOGLE_BASE_URL", &*bucket.proxy.url);
    for name in ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT_KEY"] {
        refused("gs://b/a", &[google, (name, r#"{"private_key": "hush"}"#)]).refuses(&["gs://b/a"]);
    }
}
