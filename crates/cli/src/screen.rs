//! Where an answer's text goes as it comes: to standard output, and any thought before it to standard error, dimmed.

use std::io;

use corewise_engine::{AnswerParser, Part};

use crate::terminal;

#[derive(Default)]
pub(crate) struct Screen {
    /// Without one, everything is the answer.
    parser: Option<AnswerParser>,
    text: String,
    /// Whether standard output's last line is unfinished, and likewise a thought's.
    text_is_open: bool,
    thought_is_open: bool,
}

impl Screen {
    pub(crate) fn new(parser: Option<AnswerParser>) -> Self {
        Self { parser, ..Self::default() }
    }

    pub(crate) fn write(&mut self, piece: String) -> io::Result<()> {
        match &mut self.parser {
            Some(parser) => parser.push(&piece).into_iter().try_for_each(|part| self.show(part)),
            None => self.show(Part::Text(piece)),
        }
    }

    pub(crate) fn is_at_line_start(&self) -> bool {
        !self.text_is_open && !self.thought_is_open
    }

    /// Leaves the cursor at the start of a line, for a note.
    pub(crate) fn end_line(&mut self) -> io::Result<()> {
        self.end_thought("\n");
        if std::mem::take(&mut self.text_is_open) { terminal::print("\n") } else { Ok(()) }
    }

    /// Ends the last line, which an empty answer has too, and gives the answer without its thought.
    pub(crate) fn finish(mut self) -> io::Result<String> {
        self.parser.take().into_iter().flat_map(AnswerParser::finish).try_for_each(|part| self.show(part))?;
        self.text_is_open |= self.text.is_empty();
        self.end_line().map(|()| self.text)
    }

    fn show(&mut self, part: Part) -> io::Result<()> {
        match part {
            Part::Reasoning(thought) if !thought.is_empty() => {
                terminal::dimmed(&thought);
                self.thought_is_open = true;
            }
            Part::Text(text) if !text.is_empty() => {
                self.end_thought("\n\n");
                terminal::print(&text)?;
                self.text_is_open = !text.ends_with('\n');
                self.text += &text;
            }
            _ => {}
        }
        Ok(())
    }

    fn end_thought(&mut self, ending: &str) {
        if std::mem::take(&mut self.thought_is_open) {
            terminal::dimmed(ending);
        }
    }
}
