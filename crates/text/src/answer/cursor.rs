//! Reads the start of a text that may still grow.
//!
//! Invariant: nothing is decided that more text could change. So a reader gives the same result whenever it is run.

/// Why a reader stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Halt {
    /// It needs more text.
    More,
    /// The text is not what it reads.
    Broken,
}

pub(super) type Step<T = ()> = Result<T, Halt>;

pub(super) fn ensure(holds: bool) -> Step {
    if holds { Ok(()) } else { Err(Halt::Broken) }
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub(super) rest: &'a str,
    /// Whether no more text will come.
    ended: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(rest: &'a str, ended: bool) -> Self {
        Self { rest, ended }
    }

    /// `None` at the end of the whole text.
    pub(super) fn peek(&self) -> Step<Option<char>> {
        let next = self.rest.chars().next();
        if next.is_none() && !self.ended { Err(Halt::More) } else { Ok(next) }
    }

    pub(super) fn next(&mut self) -> Step<char> {
        let next = self.peek()?.ok_or(Halt::Broken)?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    /// Takes `text` if it comes next.
    pub(super) fn eat(&mut self, text: &str) -> Step<bool> {
        match self.rest.strip_prefix(text) {
            Some(rest) => self.rest = rest,
            None if !self.ended && text.starts_with(self.rest) => return Err(Halt::More),
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Takes `text` if it comes next after any white space, which is taken in either case.
    pub(super) fn accept(&mut self, text: &str) -> Step<bool> {
        self.space()?;
        self.eat(text)
    }

    pub(super) fn expect(&mut self, text: &str) -> Step {
        ensure(self.accept(text)?)
    }

    /// Takes a closing tag, if it comes next. A model may end its turn without it.
    pub(super) fn closes(&mut self, tag: &str) -> Step<bool> {
        Ok(self.accept(tag)? || self.peek()?.is_none())
    }

    pub(super) fn space(&mut self) -> Step {
        self.take_while(char::is_whitespace).map(drop)
    }

    pub(super) fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> Step<&'a str> {
        let end = self.rest.find(|character| !wanted(character));
        let taken;
        (taken, self.rest) = self.rest.split_at(end.or(self.ended.then_some(self.rest.len())).ok_or(Halt::More)?);
        Ok(taken)
    }

    /// A name without quotes, on one line, up to one of the characters of `ends`.
    pub(super) fn name(&mut self, ends: &str) -> Step<&'a str> {
        let name = self.take_while(|character| character != '\n' && !ends.contains(character))?.trim();
        ensure(!name.is_empty()).map(|()| name)
    }

    /// Items with commas between them, up to and with `close`. `item` is told whether it is the first.
    pub(super) fn list(&mut self, close: &str, mut item: impl FnMut(&mut Self, bool) -> Step) -> Step {
        let mut is_first = true;
        while !self.accept(close)? {
            item(self, std::mem::take(&mut is_first))?;
            if !self.accept(",")? {
                return self.expect(close);
            }
        }
        Ok(())
    }
}
