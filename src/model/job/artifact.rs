//! A file or an archive that is downloaded before a task starts.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Vars;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub source: String,
    /// As a template's.
    pub destination: String,
    pub mode: ArtifactMode,
    /// As in Nomad, these are parameters of the address, and `checksum`, `archive` and `filename`
    /// are not sent.
    pub options: Vars,
    pub headers: Vars,
    pub skips_verification: bool,
}

/// What `destination` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArtifactMode {
    /// A folder, for a file or for an archive's content.
    Any,
    File,
    /// A folder, for an archive's content.
    Dir,
}

/// An artifact whose variables have been replaced.
#[derive(Debug, PartialEq)]
pub(crate) struct Download {
    pub url: Url,
    pub checksum: Option<Checksum>,
    pub packing: Packing,
    /// What a single file is called in the destination's folder.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Packing {
    None,
    Gzip,
    Tar,
    TarGzip,
    Zip,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Checksum(pub Hash, pub Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hash {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

/// The endings that Nomad unpacks, the longer first. `None`: the embedded agent cannot.
const ENDINGS: [(&str, Option<Packing>); 11] = [
    ("tar.gz", Some(Packing::TarGzip)),
    ("tgz", Some(Packing::TarGzip)),
    ("tar", Some(Packing::Tar)),
    ("zip", Some(Packing::Zip)),
    ("gz", Some(Packing::Gzip)),
    ("bz2", None),
    ("tbz2", None),
    ("xz", None),
    ("txz", None),
    ("zst", None),
    ("tzst", None),
];

impl Artifact {
    /// No error quotes the address, which may hold a password.
    pub(crate) fn resolve(&self, replace: impl Fn(&str) -> String) -> Result<Download, String> {
        let source = replace(&self.source);
        let url = Url::parse(source.strip_prefix("http::").unwrap_or(&source)).ok();
        let mut url = url.filter(|it| matches!(it.scheme(), "http" | "https")).ok_or(
            "the embedded agent downloads only from an http:// or https:// address; for git, S3 \
             and the like use a prestart task",
        )?;
        let is_special = |name: &str| matches!(name, "checksum" | "archive" | "filename");
        let mut special: Vars = url.query_pairs().into_owned().collect();
        special.extend(self.options.iter().map(|(name, value)| (name.clone(), replace(value))));
        // The rest of the query stays as it is spelt, since it may be signed.
        let own = url.query().unwrap_or_default().split('&');
        let own = own.filter(|it| !is_special(it.split('=').next().unwrap_or_default()));
        let query = own.collect::<Vec<_>>().join("&");
        url.set_query(Some(&*query).filter(|it| !it.is_empty()));
        for name in self.options.keys().filter(|it| !is_special(it)) {
            url.query_pairs_mut().append_pair(name, &special[name]);
        }

        let last = url.path_segments().and_then(|mut it| it.next_back()).unwrap_or_default();
        let last = percent_decode_str(last).decode_utf8_lossy();
        let packing = packing(special.get("archive").map(String::as_str), &last)?;
        let unpacked = last.strip_suffix(".gz").filter(|_| packing == Packing::Gzip);
        let name = special.get("filename").map_or(unpacked.unwrap_or(&last), String::as_str);
        let is_single = matches!(packing, Packing::None | Packing::Gzip);
        let is_plain = !["", ".", ".."].contains(&name) && !name.contains(['/', '\\']);
        match self.mode {
            ArtifactMode::Dir if is_single => Err("`mode = \"dir\"` needs an archive".to_owned()),
            ArtifactMode::Any if is_single && !is_plain => {
                Err("its address names no file; set `mode = \"file\"` and a `destination`".into())
            }
            _ => {
                let checksum = special.get("checksum").map(|it| checksum(it)).transpose()?;
                Ok(Download { name: name.to_owned(), url, checksum, packing })
            }
        }
    }
}

fn packing(archive: Option<&str>, name: &str) -> Result<Packing, String> {
    let file = archive.map_or(name.to_owned(), |ending| format!(".{ending}"));
    let found = ENDINGS.iter().find(|(ending, _)| file.ends_with(&format!(".{ending}")));
    match (found, archive) {
        (Some((_, Some(packing))), _) => Ok(*packing),
        (None, None | Some("false" | "0")) => Ok(Packing::None),
        _ => Err("the embedded agent unpacks only tar.gz, tar, zip and gz; set the option \
                  `archive = false` to keep the file as it is"
            .to_owned()),
    }
}

/// `sha256:HEX`, or only `HEX`, whose length then tells the kind.
fn checksum(text: &str) -> Result<Checksum, String> {
    let (kind, digits) = text.split_once(':').map_or((None, text), |it| (Some(it.0), it.1));
    let bytes = hex::decode(digits.trim()).unwrap_or_default();
    let hash = match (kind, bytes.len()) {
        (None | Some("md5"), 16) => Hash::Md5,
        (None | Some("sha1"), 20) => Hash::Sha1,
        (None | Some("sha256"), 32) => Hash::Sha256,
        (None | Some("sha512"), 64) => Hash::Sha512,
        _ => {
            let rule =
                "a `checksum` is md5:, sha1:, sha256: or sha512: and then all its hex digits";
            return Err(rule.to_owned());
        }
    };
    Ok(Checksum(hash, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(source: &str) -> Result<Download, String> {
        let artifact = Artifact {
            source: source.to_owned(),
            destination: "local/".to_owned(),
            mode: ArtifactMode::Any,
            options: Vars::new(),
            headers: Vars::new(),
            skips_verification: false,
        };
        artifact.resolve(str::to_owned)
    }

    #[test]
    fn the_special_parameters_are_obeyed_and_not_sent() {
        let sum = "ab".repeat(16);
        let found = resolve(&format!("https://h/a?sig=%2f+x&archive=zip&checksum={sum}")).unwrap();
        assert_eq!((found.url.as_str(), found.packing), ("https://h/a?sig=%2f+x", Packing::Zip));
        assert_eq!(found.checksum, Some(Checksum(Hash::Md5, vec![0xab; 16])));
        assert_eq!(resolve("http://h/a%20b.gz").unwrap().name, "a b");
        assert_eq!(resolve("http://h/a.tar.xz?archive=false").unwrap().packing, Packing::None);
    }

    #[test]
    fn what_cannot_be_done_as_asked_is_refused() {
        for source in [
            "git::https://h/a",
            "file:///etc/passwd",
            "http://h/",
            "http://h/..%2F..%2Fa",
            "http://h/a?filename=../a",
            "http://h/a.tar.xz",
            "http://h/a?checksum=sha256:ab",
        ] {
            assert!(resolve(source).is_err(), "{source}");
        }
    }
}
