//! Results as tables or JSON. Text from Azure or a guest passes through here to reach a terminal.

use std::io::{self, Write};

use anstyle::Style;
use serde::Serialize;

use crate::printable::{escape, escape_json};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(
        id = "output",
        short,
        long,
        value_name = "FORMAT",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub format: Format,
}

/// `text` on one line, with its control characters spelt out.
pub fn line(text: &str) -> String {
    escape(text, &[])
}

/// Like [`line`], but line breaks and tabs stay.
pub fn lines(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// Writes to stdout, dropping colours unless it is a terminal. A reader that has seen enough and
/// left, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Tells the user, on stderr, what is going on.
pub fn note(text: &str) {
    // With stderr closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "{}", lines(text));
}

/// Fails unless the user agrees. `otherwise` says what then does not happen.
pub fn confirm(question: &str, otherwise: &str) -> anyhow::Result<()> {
    write!(io::stderr(), "{} [y/N] ", line(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agreed = matches!(&*answer.trim().to_ascii_lowercase(), "y" | "yes");
    anyhow::ensure!(agreed, "{otherwise}: answer y, or give --yes");
    Ok(())
}

/// A table's cell.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    let json = escape_json(&serde_json::to_string_pretty(value)?);
    Ok(print(&(json + "\n"))?)
}

/// Rows of text in aligned columns.
#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<(Style, String)>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let mut table = Self::default();
        table.styled_row(headings.iter().map(|heading| (Style::new().bold(), heading)));
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.styled_row(cells.into_iter().map(|cell| (Style::new(), cell)));
    }

    pub fn styled_row(&mut self, cells: impl IntoIterator<Item = (Style, impl AsRef<str>)>) {
        let cells = cells.into_iter().map(|(style, text)| (style, line(text.as_ref())));
        self.rows.push(cells.collect());
    }

    pub fn print(&self) -> io::Result<()> {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|(_, text)| text.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.rows.first().map_or(0, Vec::len)).map(width).collect();
        let mut out = String::new();
        for row in &self.rows {
            let mut padding = 0;
            for ((style, text), width) in row.iter().zip(&widths) {
                out += &format!("{:padding$}{style}{text}{style:#}", "");
                padding = width - text.chars().count() + 2;
            }
            out.push('\n');
        }
        print(&out)
    }
}
