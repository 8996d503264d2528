//! A bucket's client, from the environment's variables.
//!
//! With no keys, `object_store` would ask the cloud's metadata address for the instance's. Here it gets empty ones and
//! signs nothing, unless the user asks for those.

use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, AzureCredential, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ObjectStore, RetryConfig, StaticCredentialProvider};
use tokenloom_base::machine::variable;

use super::connector::Connector;
use crate::remote::is_on;
use crate::remote::process::PerProcess;
use crate::retry::Failure;
use crate::url::{Cloud, Host, Url};

const INSTANCE_VARIABLE: &str = "TOKENLOOM_INSTANCE_CREDENTIALS";

pub trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Store for T {}

#[derive(Clone)]
struct Client {
    store: Arc<dyn Store>,
    is_signed: bool,
}

/// A cloud's variables, and whether the instance's credentials are asked for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Settings {
    variables: BTreeMap<String, String>,
    uses_instance: bool,
}

/// By bucket and settings, since a program may change its variables between two calls.
static CLIENTS: PerProcess<BTreeMap<(String, Settings), Client>> = PerProcess::new();

/// Calls `work` with the store of `url`, and once more if S3 says that the bucket is in another region.
pub fn with_store<T>(url: &Url, work: impl Fn(&dyn Store) -> Result<T, Failure>) -> Result<T, Failure> {
    let Host::Bucket { cloud, name } = &url.host else { unreachable!("each host has its own service") };
    let mut settings = Settings::of(*cloud);
    let key = (url.root.clone(), settings.clone());
    let keep = |client: Client| CLIENTS.lock().entry(key.clone()).insert_entry(client).get().clone();
    let known = CLIENTS.lock().get(&key).cloned();
    let mut client = known.map_or_else(|| settings.client(*cloud, name).map(keep), Ok)?;
    let mut outcome = work(&*client.store);
    if let Err(Failure { status: Some(301 | 307 | 400), region: Some(region), .. }) = &outcome {
        settings.variables.insert("AWS_REGION".into(), region.clone());
        client = keep(settings.client(*cloud, name)?);
        outcome = work(&*client.store);
    }
    outcome.map_err(|failure| match failure.status {
        Some(401 | 403) if !client.is_signed => {
            let keys = match cloud {
                Cloud::Amazon => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                Cloud::Google => "GOOGLE_APPLICATION_CREDENTIALS",
                Cloud::Azure => "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN",
            };
            failure.and(format_args!(
                " to a request without keys; set {keys}, or {INSTANCE_VARIABLE}=1 to use this machine's"
            ))
        }
        _ => settings.redacted(failure),
    })
}

impl Settings {
    fn of(cloud: Cloud) -> Self {
        let prefix = match cloud {
            Cloud::Amazon => "AWS_",
            Cloud::Google => "GOOGLE_",
            Cloud::Azure => "AZURE_",
        };
        let all = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let own = all.map(|(name, value)| (name, value.trim().to_owned()));
        let variables = own.filter(|(name, value)| name.starts_with(prefix) && !value.is_empty()).collect();
        Self { variables, uses_instance: is_on(&[INSTANCE_VARIABLE]) }
    }

    /// Those that a builder knows.
    fn keys<Key: std::str::FromStr>(&self) -> impl Iterator<Item = (Key, &String)> {
        self.variables.iter().filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value)))
    }

    fn has<Key: std::str::FromStr + PartialEq>(&self, key: Key) -> bool {
        self.keys::<Key>().any(|(own, _)| own == key)
    }

    /// A key in the wrong variable or form comes back in the library's complaint.
    fn redacted(&self, mut failure: Failure) -> Failure {
        let is_secret = |name: &str, value: &str| {
            value.starts_with('{') || ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word))
        };
        for (name, value) in
            self.variables.iter().filter(|(name, value)| value.len() > 7 && is_secret(name, value))
        {
            failure.text = failure.text.replace(value, &format!("${name}"));
        }
        failure
    }

    fn client(&self, cloud: Cloud, bucket: &str) -> Result<Client, Failure> {
        let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let built = match cloud {
            Cloud::Amazon => self.amazon(AmazonS3Builder::new().with_retry(retry), bucket),
            Cloud::Google => self.google(
                GoogleCloudStorageBuilder::new().with_retry(retry).with_disable_bulk_delete(true),
                bucket,
            ),
            Cloud::Azure
                if !self.has(AzureConfigKey::AccountName) && !is_on(&["AZURE_STORAGE_USE_EMULATOR"]) =>
            {
                return Err(Failure::new("no storage account is named; set AZURE_STORAGE_ACCOUNT_NAME"));
            }
            Cloud::Azure => self.azure(MicrosoftAzureBuilder::new().with_retry(retry), bucket),
        };
        built.map_err(|cause| self.redacted(Failure::new(cause.to_string())))
    }

    fn amazon(&self, builder: AmazonS3Builder, bucket: &str) -> object_store::Result<Client> {
        use AmazonS3ConfigKey::{AccessKeyId, RoleArn, SecretAccessKey, WebIdentityTokenFile};
        let is_signed = self.uses_instance
            || self.has(AccessKeyId)
            || self.has(SecretAccessKey)
            || self.has(WebIdentityTokenFile) && self.has(RoleArn);
        let mut builder = self.keys().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        if !is_signed {
            let none = AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
            builder = builder
                .with_skip_signature(true)
                .with_credentials(Arc::new(StaticCredentialProvider::new(none)));
        }
        let store = builder.with_bucket_name(bucket).with_http_connector(Connector).build()?;
        Ok(Client { store: Arc::new(store), is_signed })
    }

    fn google(&self, builder: GoogleCloudStorageBuilder, bucket: &str) -> object_store::Result<Client> {
        use GoogleConfigKey::{ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey};
        let saved =
            variable("HOME").map(|home| home.join(".config/gcloud/application_default_credentials.json"));
        let is_signed = self.uses_instance
            || [ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey]
                .into_iter()
                .any(|key| self.has(key))
            || saved.is_some_and(|file| file.exists());
        let mut builder = self.keys().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        if !is_signed {
            let none = GcpCredential { bearer: String::new() };
            builder = builder
                .with_skip_signature(true)
                .with_credentials(Arc::new(StaticCredentialProvider::new(none)));
        }
        let store = builder.with_bucket_name(bucket).with_http_connector(Connector).build()?;
        Ok(Client { store: Arc::new(store), is_signed })
    }

    fn azure(&self, builder: MicrosoftAzureBuilder, container: &str) -> object_store::Result<Client> {
        use AzureConfigKey::{
            AccessKey, AuthorityId, ClientId, ClientSecret, FederatedTokenFile, SasKey, Token,
        };
        let is_signed = self.uses_instance
            || [AccessKey, SasKey, Token].into_iter().any(|key| self.has(key))
            || self.has(ClientId)
                && self.has(AuthorityId)
                && (self.has(ClientSecret) || self.has(FederatedTokenFile))
            || is_on(&["AZURE_USE_AZURE_CLI"])
            || self.variables.get("AZURE_CREDENTIAL_TYPE").is_some_and(|kind| kind == "azure_cli")
            || is_on(&["AZURE_STORAGE_USE_EMULATOR"]);
        let mut builder = self.keys().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        if let Ok(endpoint) = std::env::var("IDENTITY_ENDPOINT") {
            builder = builder.with_msi_endpoint(endpoint);
        }
        if !is_signed {
            let none = AzureCredential::SASToken(Vec::new());
            builder = builder
                .with_skip_signature(true)
                .with_credentials(Arc::new(StaticCredentialProvider::new(none)));
        }
        let store = builder.with_container_name(container).with_http_connector(Connector).build()?;
        Ok(Client { store: Arc::new(store), is_signed })
    }
}
