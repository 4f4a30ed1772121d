//! The shape of a piece of a line: its punctuation, with runs of digits and of letters each taken as one.

/// A number with this many digits is known by its length.
const LONG_DIGITS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token {
    Digits,
    LongDigits(usize),
    Capitals,
    Word,
    Spaces,
    Sign(u8),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct LogShape(Vec<Token>);

/// Each with its length.
fn tokens(text: &[u8]) -> impl Iterator<Item = (Token, usize)> {
    let are_alike = |a: &u8, b: &u8| {
        (a.is_ascii_digit() && b.is_ascii_digit())
            || (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
            || (*a, *b) == (b' ', b' ')
    };
    text.chunk_by(are_alike).map(|run| {
        let token = match run[0] {
            b'0'..=b'9' if run.len() >= LONG_DIGITS => Token::LongDigits(run.len()),
            b'0'..=b'9' => Token::Digits,
            b' ' => Token::Spaces,
            _ if run.iter().all(u8::is_ascii_uppercase) => Token::Capitals,
            first if first.is_ascii_alphabetic() => Token::Word,
            sign => Token::Sign(sign),
        };
        (token, run.len())
    })
}

impl LogShape {
    pub fn of(text: &[u8]) -> Self {
        Self(tokens(text).map(|(token, _)| token).collect())
    }

    /// That of a time as far as its minutes, since what comes after them varies from line to line.
    pub fn of_time(time: &[u8]) -> Self {
        let Self(mut tokens) = Self::of(time);
        let minutes =
            tokens.array_windows().position(|run| *run == [Token::Digits, Token::Sign(b':'), Token::Digits]);
        tokens.truncate(minutes.map_or(tokens.len(), |hours| hours + 3));
        Self(tokens)
    }

    /// The length of the start of `text` that has this shape.
    pub fn len_in(&self, text: &[u8]) -> Option<usize> {
        let mut found = tokens(text);
        let lens =
            self.0.iter().map(|wanted| found.next().filter(|(token, _)| token == wanted).map(|(_, len)| len));
        lens.sum::<Option<usize>>().filter(|&len| len > 0)
    }
}
