//! Parses kubectl's label selector syntax, such as `app=web,tier notin (cache)`.

use super::{
    Error, MAX_TERMS, Selector,
    requirement::{Requirements, Test, Values, integer_bound, values},
};

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

/// Parses a comma-separated list of terms. Empty text gives the selector that matches everything.
pub(super) fn selector(text: &str) -> Result<Selector, Error> {
    let mut parser = Parser { text, rest: text.trim_start_matches(BLANKS) };
    let mut requirements = Requirements::default();
    let mut more = parser.peek().is_some();
    while more {
        let (key, test) = parser.requirement()?;
        requirements.add(key, test)?;
        more = parser.eat(",");
    }
    match parser.peek() {
        None => Ok(requirements.finish()),
        Some(_) => Err(parser.expected("',' or the end")),
    }
}

struct Parser<'a> {
    text: &'a str,
    /// The unread input, with leading blanks removed.
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<(&'a str, Test), Error> {
        let negated = self.eat("!");
        let key = self.word().ok_or_else(|| self.expected("a label key"))?;
        let test = if negated {
            Test::DoesNotExist
        } else if matches!(self.peek(), None | Some(",")) {
            Test::Exists
        } else if self.eat("=") || self.eat("==") {
            Test::In(values([self.value()]))
        } else if self.eat("!=") {
            Test::NotIn(values([self.value()]))
        } else if self.eat("in") {
            Test::In(self.set()?)
        } else if self.eat("notin") {
            Test::NotIn(self.set()?)
        } else if self.eat(">") {
            Test::GreaterThan(integer_bound(self.value())?)
        } else if self.eat("<") {
            Test::LessThan(integer_bound(self.value())?)
        } else {
            return Err(self.expected("'=', '==', '!=', 'in', 'notin', '<' or '>'"));
        };
        Ok((key, test))
    }

    fn set(&mut self) -> Result<Values, Error> {
        if !self.eat("(") {
            return Err(self.expected("'('"));
        }
        let mut values = values([self.value()]);
        while self.eat(",") {
            if values.len() > MAX_TERMS {
                return Err(Error::TooLarge);
            }
            values.push(self.value().into());
        }
        if self.eat(")") { Ok(values) } else { Err(self.expected("',' or ')'")) }
    }

    /// Reads a label value, which is empty if no word follows.
    fn value(&mut self) -> &'a str {
        self.word().unwrap_or_default()
    }

    fn word(&mut self) -> Option<&'a str> {
        let word = self.peek().filter(|token| !token.starts_with(SYMBOLS))?;
        self.skip(word);
        Some(word)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == Some(token);
        if found {
            self.skip(token);
        }
        found
    }

    fn skip(&mut self, token: &str) {
        self.rest = self.rest[token.len()..].trim_start_matches(BLANKS);
    }

    fn peek(&self) -> Option<&'a str> {
        let ends_word = |character| BLANKS.contains(&character) || SYMBOLS.contains(&character);
        let length = match self.rest.as_bytes() {
            [] => return None,
            [b'=' | b'!', b'=', ..] => 2,
            _ => self.rest.find(ends_word).unwrap_or(self.rest.len()).max(1),
        };
        Some(&self.rest[..length])
    }

    fn expected(&self, expected: &'static str) -> Error {
        let offset = self.text.len() - self.rest.len();
        Error::Syntax { expected, found: self.peek().map(str::to_owned), offset }
    }
}
