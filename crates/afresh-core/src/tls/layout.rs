//! PEM layouts that we read and OpenSSL does not.

use super::pem::{self, Document};

/// Names the first thing that makes OpenSSL refuse a block or pass over it.
pub(super) fn openssl_refusal(document: &Document<'_>) -> Option<&'static str> {
    let mut blocks = document.blocks.iter().zip(document.text.windows(2)).enumerate();
    blocks.find_map(|(index, (block, around))| {
        before(around[0], index == 0).or_else(|| body(block.body)).or_else(|| after(around[1]))
    })
}

fn before(text: &[u8], is_first: bool) -> Option<&'static str> {
    let mut lines = text.rsplit(|byte| *byte == b'\n');
    let line = lines.next()?;
    // OpenSSL skips a byte-order mark on the line after a block, as where files were joined.
    let follows_block = !is_first && lines.count() == 1;
    match line {
        [] => None,
        BOM if follows_block => None,
        _ => Some(start_of_marker(line)),
    }
}

fn body(body: &[u8]) -> Option<&'static str> {
    let mut lines = body.split(|byte| *byte == b'\n');
    let (first, Some(last)) = (lines.next()?, lines.next_back()) else {
        return Some(if body.contains(&b'\r') { LONE_CR } else { SHARED_LINE });
    };
    if !is_blank(first) {
        return Some(SHARED_LINE);
    }
    if !last.is_empty() {
        return Some(start_of_marker(last));
    }
    let lines = lines.map(<[u8]>::trim_ascii_end);
    if lines.clone().any(|line| line.contains(&FORM_FEED)) {
        return Some("a form feed inside a PEM block");
    }
    // A blank line ends the headers. After one, only the last line may have another width than 64.
    let headers = lines.clone().position(<[u8]>::is_empty)?;
    if headers > 0 && pem::find(body, b"Proc-Type:").is_none() {
        return Some(BLANK_LINE);
    }
    let mut widths = lines.skip(headers + 1).map(<[u8]>::len).skip_while(|width| *width == 64);
    match (widths.next(), widths.next()) {
        (None | Some(1..64), None) => None,
        (Some(1..), _) if headers > 0 => Some("an encrypted key whose lines are not 64 wide"),
        _ => Some(BLANK_LINE),
    }
}

fn after(text: &[u8]) -> Option<&'static str> {
    let line = text.split(|byte| *byte == b'\n').next()?;
    (!is_blank(line)).then_some(SHARED_LINE)
}

/// What is wrong with a marker that has `line` in front of it.
fn start_of_marker(line: &[u8]) -> &'static str {
    match line {
        [.., b'\r'] => LONE_CR,
        _ if line.trim_ascii().is_empty() => "an indented PEM marker",
        _ => SHARED_LINE,
    }
}

/// OpenSSL drops whatever is not printable ASCII from the end of a line.
fn is_blank(text: &[u8]) -> bool {
    !text.iter().any(u8::is_ascii_graphic)
}

const SHARED_LINE: &str = "a PEM marker that is not on a line of its own";
const LONE_CR: &str = "lines that end with a carriage return alone";
const BLANK_LINE: &str = "a blank line inside a PEM block";

const BOM: &[u8] = b"\xef\xbb\xbf";
const FORM_FEED: u8 = 0x0c;
