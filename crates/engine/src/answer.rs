//! The options for a chat's answer that an [`AnswerParser`] is to read.

use crate::{AnswerParser, Constraint, Grammar, Model, Options, Result};

impl Options {
    /// For an answer that `parser` reads: it shows the control tokens that are its tags, and keeps a model from thinking
    /// where the chat says so and the template cannot.
    ///
    /// ```no_run
    /// use corewise_engine::{Answer, AnswerParser, Chat, Message, Model, Options, Prompt};
    ///
    /// let model = Model::load("ibm-granite/granite-3.1-1b-a400m-instruct")?;
    /// let clock = serde_json::json!({"type": "function", "function": {"name": "clock"}});
    /// let chat = Chat::new([Message::user("What time is it?")]).tools([clock]);
    /// let prompt = Prompt::chat(model.tokenizer(), &chat)?;
    /// let mut parser = AnswerParser::new(model.tokenizer(), &chat, prompt.tokens())?;
    /// let (mut session, mut answer) = (model.session()?, Answer::default());
    /// for token in session.generate(&prompt, &Options::new().parsed_by(&parser))? {
    ///     answer.extend(parser.push(&token?.text));
    /// }
    /// answer.extend(parser.finish());
    /// println!("{:?}", answer.calls);
    /// # Ok::<(), corewise_engine::Error>(())
    /// ```
    pub fn parsed_by(mut self, parser: &AnswerParser) -> Self {
        self.show_control |= parser.shows_control();
        self.logit_bias.extend(parser.banned_token().map(|token| (token, f32::NEG_INFINITY)));
        self
    }

    /// Compiles `grammar`, which [`AnswerParser::grammar`] gives, and binds the part of the answer that it is for.
    pub fn grammar(mut self, model: &Model, grammar: &Grammar) -> Result<Self> {
        let constraint = Constraint::grammar(model, &grammar.lark, &grammar.schemas)?;
        match grammar.triggers {
            [] => self.constraint = Some(constraint),
            triggers => self.section = Some((triggers.iter().copied().map(String::from).collect(), constraint)),
        }
        Ok(Self { thought: grammar.thought_end.map(|end| (grammar.thought_start, end.to_owned())), ..self })
    }
}
