//! Looks for tags in a stream of text, and reads each byte a bounded number of times.

/// Holds back what may be the start of a tag, and the white space before that. No tag may contain another.
#[derive(Clone, Debug, Default)]
pub(super) struct Scanner {
    space: String,
    partial: String,
}

impl Scanner {
    /// Adds the text that is now certain to `out`. If `piece` completes one of `tags`, returns it and what follows it.
    pub(super) fn scan<'a, 't>(
        &mut self,
        piece: &'a str,
        tags: &[&'t str],
        out: &mut String,
    ) -> Option<(&'t str, &'a str)> {
        for (at, character) in piece.char_indices() {
            self.partial.push(character);
            while !tags.iter().any(|tag| tag.starts_with(&self.partial)) && !self.partial.is_empty() {
                let first = self.partial.remove(0);
                self.space.push(first);
                if !first.is_whitespace() {
                    out.push_str(&self.space);
                    self.space.clear();
                }
            }
            if let Some(tag) = tags.iter().find(|&&tag| tag == self.partial) {
                self.partial.clear();
                return Some((tag, &piece[at + character.len_utf8()..]));
            }
        }
        None
    }

    /// The white space before the tag, or before the end.
    pub(super) fn take_space(&mut self) -> String {
        std::mem::take(&mut self.space)
    }

    /// Ends the text. A tag that was begun is added to `out`; white space at the very end stays here.
    pub(super) fn finish(&mut self, out: &mut String) {
        if !self.partial.is_empty() {
            out.extend([self.take_space(), std::mem::take(&mut self.partial)]);
        }
    }
}
