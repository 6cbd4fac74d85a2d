//! Text from outside, made safe for a log or a terminal.

/// Whether a terminal obeys `c`, or reorders the text around it.
pub fn is_command(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The words of `text`, with one space between them and nothing else.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || is_command(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_line_keeps_only_the_words() {
        assert_eq!(super::one_line(" a\r\n\x1b[2Jb\u{202e}c "), "a [2Jb c");
    }
}
