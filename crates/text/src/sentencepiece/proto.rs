//! Reads the few fields of a SentencePiece model (a protocol buffer) that encoding depends on.

/// Many times the largest published vocabulary.
const MAX_PIECES: usize = 1 << 20;
/// SentencePiece trains pieces of at most 16 characters by default. Segmenting tries every length up to the longest.
const MAX_PIECE_BYTES: usize = 512;

/// The codes of a piece's type, which GGUF shares.
pub(crate) const NORMAL: i32 = 1;
pub(crate) const UNKNOWN: i32 = 2;
pub(crate) const CONTROL: i32 = 3;
pub(crate) const USER_DEFINED: i32 = 4;
pub(crate) const UNUSED: i32 = 5;
pub(crate) const BYTE: i32 = 6;

type Parsed<T> = Result<T, String>;

pub(crate) struct Piece<'a> {
    pub(crate) text: &'a str,
    pub(crate) score: f32,
    pub(crate) kind: i32,
}

impl Piece<'_> {
    fn is_sound(&self) -> bool {
        (1..=MAX_PIECE_BYTES).contains(&self.text.len()) && self.score.is_finite()
    }
}

pub(crate) struct Proto<'a> {
    pub(crate) pieces: Vec<Piece<'a>>,
    /// BPE, or else a unigram model.
    pub(crate) is_bpe: bool,
    pub(super) byte_fallback: bool,
    pub(crate) charsmap: &'a [u8],
    pub(crate) space_prefix: bool,
    pub(crate) collapse_spaces: bool,
}

enum Field<'a> {
    Integer(u64),
    Float(f32),
    Bytes(&'a [u8]),
}

impl<'a> Proto<'a> {
    /// A unigram model that was stored in another form. `None` unless its pieces are as sound as a file's must be.
    pub(crate) fn unigram(
        pieces: Vec<Piece<'a>>,
        charsmap: &'a [u8],
        space_prefix: bool,
        collapse_spaces: bool,
    ) -> Option<Self> {
        let this = Self { pieces, is_bpe: false, byte_fallback: false, charsmap, space_prefix, collapse_spaces };
        this.pieces.iter().all(Piece::is_sound).then_some(this)
    }

    pub(crate) fn parse(bytes: &'a [u8]) -> Parsed<Self> {
        let mut this = Self {
            pieces: Vec::new(),
            is_bpe: false,
            byte_fallback: false,
            charsmap: &[],
            space_prefix: true,
            collapse_spaces: true,
        };
        let mut has_normalizer = false;
        fields(bytes, |number, field| match (number, field) {
            (1, _) if this.pieces.len() == MAX_PIECES => Err(format!("has over {MAX_PIECES} pieces")),
            (1, Field::Bytes(bytes)) => piece(bytes).map(|piece| this.pieces.push(piece)),
            (2, Field::Bytes(bytes)) => fields(bytes, |number, field| this.trainer_field(number, field)),
            (3, Field::Bytes(bytes)) => {
                has_normalizer = true;
                fields(bytes, |number, field| this.normalizer_field(number, field))
            }
            _ => Ok(()),
        })?;
        // The normaliser comes last, so a file that is cut between two pieces lacks it.
        if has_normalizer { Ok(this) } else { Err("is cut short, or is not a SentencePiece model".to_owned()) }
    }

    fn trainer_field(&mut self, number: u64, field: Field<'a>) -> Parsed<()> {
        match (number, field) {
            (3, Field::Integer(kind @ (1 | 2))) => self.is_bpe = kind == 2,
            (3, _) => return Err("is neither a unigram nor a BPE model".to_owned()),
            (24, Field::Integer(1..)) => return Err("puts spaces after words, which is not supported".to_owned()),
            (35, Field::Integer(flag)) => self.byte_fallback = flag != 0,
            _ => {}
        }
        Ok(())
    }

    fn normalizer_field(&mut self, number: u64, field: Field<'a>) -> Parsed<()> {
        match (number, field) {
            (2, Field::Bytes(charsmap)) => self.charsmap = charsmap,
            (3, Field::Integer(flag)) => self.space_prefix = flag != 0,
            (4, Field::Integer(flag)) => self.collapse_spaces = flag != 0,
            (5, Field::Integer(0)) => return Err("does not mark spaces, which is not supported".to_owned()),
            _ => {}
        }
        Ok(())
    }
}

fn piece(bytes: &[u8]) -> Parsed<Piece<'_>> {
    let mut piece = Piece { text: "", score: 0.0, kind: NORMAL };
    fields(bytes, |number, field| {
        match (number, field) {
            (1, Field::Bytes(text)) => piece.text = str::from_utf8(text).unwrap_or_default(),
            (2, Field::Float(score)) => piece.score = score,
            (3, Field::Integer(kind @ 1..=6)) => piece.kind = kind as i32,
            _ => {}
        }
        Ok(())
    })?;
    let is_sound = piece.is_sound();
    let fault = || format!("has a piece that is not 1 to {MAX_PIECE_BYTES} bytes of UTF-8 with a finite score");
    if is_sound { Ok(piece) } else { Err(fault()) }
}

fn fields<'a>(mut bytes: &'a [u8], mut visit: impl FnMut(u64, Field<'a>) -> Parsed<()>) -> Parsed<()> {
    while !bytes.is_empty() {
        let (number, field) = field(&mut bytes).ok_or("is cut short, or is not a SentencePiece model")?;
        visit(number, field)?;
    }
    Ok(())
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let tag = varint(bytes)?;
    let field = match tag & 7 {
        0 => Field::Integer(varint(bytes)?),
        1 => Field::Integer(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        2 => {
            let len = usize::try_from(varint(bytes)?).ok()?;
            Field::Bytes(bytes.split_off(..len)?)
        }
        5 => Field::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)),
        _ => return None,
    };
    Some((tag >> 3, field))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}
