//! TLS settings, as Nomad's own client takes them.

use std::fs;
use std::path::{Path, PathBuf};

use reqwest::{Certificate, ClientBuilder, Identity};

use super::ClientError;
use crate::model::Problem;

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub ca_cert: Option<PathBuf>,
    /// A folder of CA certificates, used when there is no `ca_cert`.
    pub ca_path: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    /// The name that the agent's certificate must have, if it is not the address's.
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

impl Tls {
    pub(super) fn apply(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, ClientError> {
        if let Some(authorities) = self.authorities()? {
            builder = builder.tls_certs_only(authorities);
        }
        match (&self.client_cert, &self.client_key) {
            (Some(cert), Some(key)) => {
                let pem = [read(cert)?, b"\n".to_vec(), read(key)?].concat();
                let identity = Identity::from_pem(&pem).map_err(|_| {
                    let (cert, key) = (cert.display(), key.display());
                    unusable(format!("{cert} and {key} are not a certificate and its key"))
                })?;
                builder = builder.identity(identity);
            }
            (None, None) => {}
            _ => {
                return Err(ClientError::Settings(Problem::new(
                    "a client certificate and its key go together",
                    "set both NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY",
                )));
            }
        }
        Ok(builder.tls_danger_accept_invalid_certs(self.skip_verify))
    }

    /// `None`: those of the system.
    fn authorities(&self) -> Result<Option<Vec<Certificate>>, ClientError> {
        let (source, files) = match (&self.ca_cert, &self.ca_path) {
            (Some(file), _) => (file, vec![file.clone()]),
            (None, Some(folder)) => {
                let entries = fs::read_dir(folder).map_err(|error| unreadable(folder, &error))?;
                let paths = entries.flatten().map(|entry| entry.path());
                (folder, paths.filter(|path| path.is_file()).collect())
            }
            (None, None) => return Ok(None),
        };
        let mut authorities = Vec::new();
        for file in files {
            authorities.extend(Certificate::from_pem_bundle(&read(&file)?).unwrap_or_default());
        }
        if authorities.is_empty() {
            return Err(unusable(format!("{} holds no certificate", source.display())));
        }
        Ok(Some(authorities))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, ClientError> {
    let bytes = fs::read(path).map_err(|error| unreadable(path, &error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unreadable(path: &Path, error: &std::io::Error) -> ClientError {
    let message = format!("cannot read {}: {error}", path.display());
    ClientError::Settings(Problem::new(message, "check the path and its permissions"))
}

fn unusable(message: String) -> ClientError {
    ClientError::Settings(Problem::new(message, "use PEM files, such as `nomad tls` writes"))
}
