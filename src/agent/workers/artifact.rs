//! Downloads a task's artifacts.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sha2::Digest;

use super::archive::{LIMIT_BYTES, Unpacker};
use super::probe::root_cause;
use crate::agent::instance::TaskFolder;
use crate::model::environment::replace;
use crate::model::job::{Artifact, Checksum, Download, Hash, Vars};
use crate::os;

/// Nomad's limit.
const LONGEST_DOWNLOAD: Duration = Duration::from_mins(30);
const LONGEST_SILENCE: Duration = Duration::from_mins(1);
/// Each write takes a thread.
const WRITTEN_AT_ONCE: usize = 1 << 20;

/// Nothing reaches the task's folder before its checksum is known to be right. Until then it is in
/// `scratch`, in a file without a name.
pub(super) async fn fetch_all(
    artifacts: &[Artifact],
    variables: &Vars,
    folder: &TaskFolder,
    scratch: &Path,
) -> Result<(), String> {
    let replace = |text: &str| replace(text, variables).unwrap_or_else(|_| text.to_owned());
    // Dropping this future ends an unpacking that is under way.
    let is_wanted = Arc::new(());
    for artifact in artifacts {
        let download = artifact.resolve(replace)?;
        let url = &download.url;
        let name = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let fetch = async {
            let destination = folder.path_of(&replace(&artifact.destination))?;
            let mut file = receive(artifact, &download, replace, scratch).await?;
            let unpacker = Unpacker::new(folder.clone(), destination, artifact.mode, &is_wanted);
            os::blocking_io(move || {
                download.checksum.iter().try_for_each(|it| verify(&mut file, it))?;
                unpacker.unpack(file, download.packing, &download.name)
            })
            .await
        };
        fetch.await.map_err(|error| format!("cannot fetch {name}: {error}"))?;
    }
    Ok(())
}

async fn receive(
    artifact: &Artifact,
    download: &Download,
    replace: impl Fn(&str) -> String,
    scratch: &Path,
) -> io::Result<File> {
    let builder = || {
        let builder = reqwest::Client::builder().no_gzip().user_agent(crate::agent::USER_AGENT);
        let builder = builder.timeout(LONGEST_DOWNLOAD).read_timeout(LONGEST_SILENCE);
        builder.connect_timeout(LONGEST_SILENCE).referer(false)
    };
    // A host that has no certificates at all can still download over HTTP.
    let client = builder().tls_danger_accept_invalid_certs(artifact.skips_verification).build();
    let client = client.or_else(|_| builder().tls_certs_only([]).build()).map_err(root_cause)?;
    let mut request = client.get(download.url.clone());
    for (name, value) in &artifact.headers {
        request = request.header(name, replace(value));
    }
    let mut response = request.send().await.map_err(root_cause)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("the server answers {}", response.status())));
    }

    let (mut file, mut waiting) = (tempfile::tempfile_in(scratch)?, Vec::new());
    let (announced, mut received) = (response.content_length().unwrap_or(0), 0);
    loop {
        if announced.max(received) > LIMIT_BYTES {
            return Err(io::Error::other(format!("it is larger than {} GiB", LIMIT_BYTES >> 30)));
        }
        let chunk = response.chunk().await.map_err(root_cause)?;
        received += chunk.as_ref().map_or(0, |it| it.len() as u64);
        waiting.extend_from_slice(chunk.as_deref().unwrap_or_default());
        if chunk.is_none() || waiting.len() >= WRITTEN_AT_ONCE {
            let bytes = std::mem::take(&mut waiting);
            file = os::blocking_io(move || file.write_all(&bytes).map(|()| file)).await?;
        }
        if chunk.is_none() {
            return Ok(file);
        }
    }
}

fn verify(file: &mut File, Checksum(hash, expected): &Checksum) -> io::Result<()> {
    let found = match hash {
        Hash::Md5 => digest::<md5::Md5>(file),
        Hash::Sha1 => digest::<sha1::Sha1>(file),
        Hash::Sha256 => digest::<sha2::Sha256>(file),
        Hash::Sha512 => digest::<sha2::Sha512>(file),
    }?;
    let [found, expected] = [&found, expected].map(hex::encode);
    let differs = || io::Error::other(format!("its checksum is {found}, not {expected}"));
    (found == expected).then_some(()).ok_or_else(differs)
}

fn digest<D: Digest>(file: &mut File) -> io::Result<Vec<u8>> {
    file.rewind()?;
    let (mut hasher, mut chunk) = (D::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hasher.finalize().to_vec()),
            length => hasher.update(&chunk[..length]),
        }
    }
}
