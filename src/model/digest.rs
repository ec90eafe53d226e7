//! Short, stable hashes for use in ids.

use sha2::{Digest, Sha256};

/// Eight hex digits that are the same for the same text in every release.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..4])
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_the_start_of_sha_256() {
        assert_eq!(super::digest("abc"), "ba7816bf");
    }
}
