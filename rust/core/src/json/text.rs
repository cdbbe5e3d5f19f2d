//! JSON's numbers and texts.

#[inline(always)]
pub fn write_int(out: &mut Vec<u8>, number: impl itoa::Integer + TryInto<u8>) {
    match number.try_into() {
        Ok(digit @ ..10) => out.push(b'0' + digit),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

/// The first byte of a surrogate, and of some Hangul.
const SURROGATE_LEAD: u8 = 0xED;

#[inline(always)]
fn may_need_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\') | (byte == SURROGATE_LEAD)
}

/// How many bytes at the start are not `special`.
#[inline]
pub(super) fn plain_prefix(text: &[u8], special: impl Fn(u8) -> bool) -> usize {
    // No early exit within a chunk, so that the compiler tests it with vector instructions.
    let is_plain =
        |chunk: &&[u8; 32]| chunk.iter().fold(0, |found, &byte| found | u8::from(special(byte))) == 0;
    let skipped = text.as_chunks().0.iter().take_while(is_plain).count() * 32;
    text[skipped..].iter().position(|&byte| special(byte)).map_or(text.len(), |index| skipped + index)
}

#[inline(always)]
pub fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    const SHORT: usize = 14;
    if text.len() > SHORT || text.iter().any(|&byte| may_need_escape(byte)) {
        return write_any_text(out, text);
    }
    // A copy of fixed size is one instruction, where one of any size is a call.
    let mut quoted = [b'"'; SHORT + 2];
    quoted[1..].iter_mut().zip(text).for_each(|(place, byte)| *place = *byte);
    let end = out.len() + text.len() + 2;
    out.extend_from_slice(&quoted);
    out.truncate(end);
}

fn write_any_text(out: &mut Vec<u8>, mut text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    loop {
        let (plain, rest) = text.split_at(plain_prefix(text, may_need_escape));
        out.extend_from_slice(plain);
        text = match *rest {
            [] => break,
            [SURROGATE_LEAD, second @ 0xA0..=0xBF, third, ..] => {
                write_code_unit(out, 0xD000 | u16::from(second & 0x3F) << 6 | u16::from(third & 0x3F));
                &rest[3..]
            }
            [byte, ..] => {
                match byte {
                    SURROGATE_LEAD => out.push(byte),
                    b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    _ => write_code_unit(out, byte.into()),
                }
                &rest[1..]
            }
        };
    }
    out.push(b'"');
}

fn write_code_unit(out: &mut Vec<u8>, unit: u16) {
    out.extend_from_slice(format!("\\u{unit:04x}").as_bytes());
}
