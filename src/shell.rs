//! Text in a script for `sh`.

/// `text` as one word, whatever it holds.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_shell_reads_back_what_was_quoted() {
        for text in ["", "a b", "';exit 9;'", "$(exit 9) `x` $HOME", "\\'\"\n#", "-n", "é*"] {
            let script = format!("eval {}", quote(&format!("printf %s {}", quote(text))));
            let output = Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), text);
        }
    }
}
