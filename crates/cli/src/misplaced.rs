//! Refuses what was given in a text's place, and would otherwise be answered as if it were words.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::ArgMatches;
use clap::error::ErrorKind;

/// Checks the text of any command that takes one as an argument.
pub(crate) fn check_argument(command: &ArgMatches) -> Result<(), clap::Error> {
    let Ok(Some(text)) = command.try_get_one::<String>("text") else { return Ok(()) };
    let refuse = |problem| Err(clap::Error::raw(ErrorKind::ValueValidation, format!("`{text}` {problem}\n")));
    if let Some(format) = start_of(text.as_ref()).as_deref().and_then(image_format) {
        return refuse(format!(
            "is a {format} image, and models here read only text; to mean these words, pipe them in"
        ));
    }
    Ok(())
}

/// The cause and the remedy, if a file that starts with these bytes is an image or a model.
pub(crate) fn describe(start: &[u8]) -> Option<String> {
    let image = image_format(start).map(|format| format!("it is a {format} image, and models here read only text"));
    image.or_else(|| {
        matches!(start, [b'G', b'G', b'U', b'F', _, 0, ..]).then(|| "it is a model; give it after -m".into())
    })
}

fn start_of(path: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    // Opening a named pipe would block.
    path.is_file().then(|| File::open(path).ok()?.take(16).read_to_end(&mut start).ok())??;
    Some(start)
}

fn image_format(start: &[u8]) -> Option<&'static str> {
    let after = |offset| start.get(offset..).unwrap_or_default();
    Some(match start {
        [0x89, b'P', b'N', b'G', ..] => "PNG",
        [0xff, 0xd8, 0xff, ..] => "JPEG",
        [b'I', b'I', 42, 0, ..] | [b'M', b'M', 0, 42, ..] => "TIFF",
        [b'B', b'M', _, _, _, _, 0, 0, 0, 0, ..] => "BMP",
        // A text about GIF could start with its mark, but has no control bytes after it.
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', _, 0..=8, ..] => "GIF",
        _ if start.starts_with(b"RIFF") && after(8).starts_with(b"WEBP") => "WebP",
        [0, 0, ..] if [b"ftyphei", b"ftypmif", b"ftypavi"].iter().any(|mark| after(4).starts_with(*mark)) => "HEIF",
        _ => return None,
    })
}
