//! Splits the user's text into tokens and statements, without preprocessing or parsing it.

/// The text up to and including a semicolon or a brace.
pub(super) struct Statement<'a> {
    pub text: &'a str,
    /// Where `text` starts in the source.
    pub offset: usize,
    /// Each word or punctuation mark, with its offset in `text`. Comments and literals are left out.
    pub tokens: Vec<(usize, &'a str)>,
}

impl<'a> Statement<'a> {
    /// The last token that is `any` of these.
    pub fn find(&self, any: &[&str]) -> Option<(usize, &'a str)> {
        (self.tokens.iter().copied()).rfind(|(_, token)| any.contains(token))
    }

    pub fn words(&self) -> Vec<&'a str> {
        self.tokens.iter().map(|(_, token)| *token).collect()
    }
}

pub(super) fn in_identifier(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

/// Returns the statements of `source`, whose texts make up all of it.
pub(super) fn statements(source: &str) -> Vec<Statement<'_>> {
    let (mut all, mut tokens, mut offset, mut at) = (Vec::new(), Vec::new(), 0, 0);
    while at < source.len() {
        let (length, is_token) = next_piece(&source[at..]);
        let piece = &source[at..at + length];
        tokens.extend(is_token.then_some((at - offset, piece)));
        at += length;
        if at == source.len() || [";", "{", "}"].contains(&piece) {
            let (text, tokens) = (&source[offset..at], std::mem::take(&mut tokens));
            all.push(Statement {
                text,
                offset,
                tokens,
            });
            offset = at;
        }
    }
    all
}

/// Returns the length of the token, comment, literal or space that starts `text`, and whether it is a
/// token.
fn next_piece(text: &str) -> (usize, bool) {
    let through = |end: &str| {
        text[2..]
            .find(end)
            .map_or(text.len(), |at| 2 + at + end.len())
    };
    match text.chars().next().unwrap_or(' ') {
        '/' if text.starts_with("//") => (through("\n"), false),
        '/' if text.starts_with("/*") => (through("*/"), false),
        quote @ ('"' | '\'') => {
            let mut is_escaped = false;
            let end = text[1..].find(|c| {
                let ends = !is_escaped && (c == quote || c == '\n');
                is_escaped = !is_escaped && c == '\\';
                ends
            });
            (end.map_or(text.len(), |at| at + 2), false)
        }
        first if in_identifier(first) => {
            let continues = |c| in_identifier(c) || (c == '\'' && first.is_ascii_digit());
            (text.find(|c| !continues(c)).unwrap_or(text.len()), true)
        }
        first => (first.len_utf8(), !first.is_whitespace()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_literals_hide_their_contents_and_no_text_is_lost() {
        let source = "int ä = 1'000; // a; b\nf(\"};\\\"\", ';'); /* { */ x";
        let all = statements(source);
        let words = Vec::from_iter(all.iter().map(|it| it.words().join(" ")));
        assert_eq!(words, ["int ä = 1'000 ;", "f ( , ) ;", "x"]);
        assert_eq!(String::from_iter(all.iter().map(|it| it.text)), source);
    }
}
