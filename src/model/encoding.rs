//! Text as editors and shells save it: UTF-8, or UTF-16 from PowerShell.

/// The text, or as much of it as comes before the first bad byte.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => u16::from_be_bytes,
        _ => {
            let good = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let good = good.split('\0').next().unwrap_or_default().to_owned();
            return if good.len() == bytes.len() { Ok(good) } else { Err(good) };
        }
    };
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match decoded {
            Ok('\0') | Err(_) => return Err(text),
            Ok(character) => text.push(character),
        }
    }
    if rest.is_empty() { Ok(text) } else { Err(text) }
}
