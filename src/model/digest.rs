//! Short, stable hashes for use in ids.

use sha2::{Digest, Sha256};

/// Eight hex digits that are the same for the same text in every release.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..4])
}

/// 64 bits that are the same for the same text in every release.
pub(crate) fn digest_bits(text: &str) -> u64 {
    Sha256::digest(text)[..8].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_the_start_of_sha_256() {
        assert_eq!(super::digest("abc"), "ba7816bf");
    }
}
