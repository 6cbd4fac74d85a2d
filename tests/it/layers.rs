//! The imports follow the table of layers in `docs/dev/architecture.md`, and no file is in a cycle.
//!
//! A file depends on another if, outside its tests, it names an item that the other defines. `mod`
//! and `pub use` only say where things are, so they count for nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Outside the table: `sim` has a rule of its own.
const SIM: &str = "sim";

type ModulePath = Vec<String>;

#[derive(Default)]
struct Source {
    file: String,
    /// The names that `use` brings in, each with its path as written.
    aliases: BTreeMap<String, ModulePath>,
    /// Every path that it uses, as written.
    paths: Vec<ModulePath>,
}

struct Crate(BTreeMap<ModulePath, Source>);

/// Words, `::` and single marks. Comments, strings and characters are left out.
fn tokens(mut text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let after = |start: usize, end: &str| start + text[start..].find(end).unwrap() + end.len();
        let (length, counts) = match first {
            '/' if text.starts_with("//") => (after(0, "\n"), false),
            'r' if text.starts_with("r#\"") => (after(3, "\"#"), false),
            'r' if text.starts_with("r\"") => (after(2, "\""), false),
            '\'' if text.starts_with("'\\") => (after(3, "'"), false),
            '\'' if text.chars().nth(2) == Some('\'') => (after(1, "'"), false),
            '"' => {
                let mut is_escaped = true;
                let is_end = |c| {
                    let was_escaped = is_escaped;
                    is_escaped = !was_escaped && c == '\\';
                    !was_escaped && c == '"'
                };
                (text.find(is_end).unwrap() + 1, false)
            }
            ':' if text.starts_with("::") => (2, true),
            _ if is_word(first) => (text.find(|c| !is_word(c)).unwrap_or(text.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        tokens.extend(counts.then_some(&text[..length]));
        text = &text[length..];
    }
    tokens
}

/// Reads a path or a `use` tree. Adds each full path with the name that it goes by.
fn read_tree<'a>(
    mut rest: &'a [&'a str],
    mut path: ModulePath,
    found: &mut Vec<(String, ModulePath)>,
) -> &'a [&'a str] {
    loop {
        match rest {
            ["{", tail @ ..] => {
                rest = tail;
                while rest[0] != "}" {
                    rest = read_tree(rest, path.clone(), found);
                    rest = rest.strip_prefix(&[","]).unwrap_or(rest);
                }
                return &rest[1..];
            }
            [word, "::", tail @ ..] if tail[0] != "<" => {
                path.push(word.to_string());
                rest = tail;
            }
            [word, tail @ ..] => {
                path.extend((*word != "self").then(|| word.to_string()));
                let (name, tail) = match tail {
                    ["as", name, tail @ ..] => (name.to_string(), tail),
                    _ => (path.last().cloned().unwrap_or_default(), tail),
                };
                found.push((name, path));
                return tail;
            }
            [] => return rest,
        }
    }
}

fn skip_item<'a>(tokens: &'a [&'a str]) -> &'a [&'a str] {
    let mut depth = 0;
    let is_last = |token: &&str| {
        depth += i32::from(*token == "{") - i32::from(*token == "}");
        depth == 0 && matches!(*token, "}" | ";")
    };
    &tokens[tokens.iter().position(is_last).unwrap() + 1..]
}

impl Source {
    fn parse(file: String, text: &str) -> Self {
        let (mut source, tokens) = (Self { file, ..Self::default() }, tokens(text));
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let mut found = Vec::new();
            rest = match rest {
                ["#", "[", "cfg", "(", "test", ")", "]", item @ ..] => skip_item(item),
                ["pub", "use", tree @ ..] | ["pub", "(", _, ")", "use", tree @ ..] => {
                    let rest = read_tree(tree, Vec::new(), &mut found);
                    source.aliases.extend(found.drain(..));
                    rest
                }
                ["use", tree @ ..] if tree[0] != "<" => {
                    let rest = read_tree(tree, Vec::new(), &mut found);
                    source.aliases.extend(found.clone());
                    rest
                }
                ["mod", _, tail @ ..] | [".", _, tail @ ..] => tail,
                // A lone name may be one that `pub use` has brought in. Modules have small letters.
                [word, next, ..] if *next == "::" || word.starts_with(char::is_uppercase) => {
                    read_tree(rest, Vec::new(), &mut found)
                }
                _ => &rest[1..],
            };
            source.paths.extend(found.into_iter().map(|(_, path)| path));
        }
        source
    }
}

impl Crate {
    fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let (mut files, mut pending) = (Vec::new(), vec![root.clone()]);
        while let Some(path) = pending.pop() {
            if path.file_stem().is_some_and(|name| name == "tests") {
                continue;
            } else if path.is_dir() {
                pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|it| it == "rs") {
                let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
                files.push((name, fs::read_to_string(path).unwrap()));
            }
        }
        files.retain(|(name, _)| name != "lib.rs" && name != "main.rs");
        Self::of(files)
    }

    fn of(files: Vec<(String, String)>) -> Self {
        let parse = |(file, text): (String, String)| {
            let names = file.trim_end_matches(".rs").split('/').filter(|name| *name != "mod");
            (names.map(str::to_owned).collect(), Source::parse(file, &text))
        };
        Self(files.into_iter().map(parse).collect())
    }

    /// The module that defines what `path` names in `module`, if it is one of this crate.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<ModulePath> {
        let Some((first, rest)) = path.split_first() else { return Some(module.to_vec()) };
        let child = [module, &path[..1]].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "super" => self.resolve(module.split_last()?.1, rest),
            "self" => self.resolve(module, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match self.0.get(module)?.aliases.get(first) {
                Some(alias) if alias[0] != *first => self.resolve(module, &[alias, rest].concat()),
                _ => Some(module.to_vec()),
            },
        }
    }

    fn imports(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let imports_of = |module: &ModulePath, source: &Source| {
            // Importing a module is not yet using anything of it.
            let items = source.paths.iter().filter_map(|path| {
                let target = self.resolve(module, path)?;
                (target != *module && target.last() != path.last()).then_some(target)
            });
            items.filter_map(|target| Some(self.0.get(&target)?.file.as_str())).collect()
        };
        self.0.iter().map(|(module, it)| (it.file.as_str(), imports_of(module, it))).collect()
    }

    /// Each file that is in a cycle, with those of its imports that lead back to it.
    fn cycles(&self) -> BTreeMap<&str, Vec<&str>> {
        let imports = self.imports();
        let reach = |from| {
            let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
            while let Some(file) = pending.pop() {
                pending.extend(imports[file].iter().filter(|it| seen.insert(**it)));
            }
            (from, seen)
        };
        let reachable = BTreeMap::from_iter(imports.keys().copied().map(reach));
        let mut cycles = BTreeMap::new();
        for (file, its) in &imports {
            let back =
                Vec::from_iter(its.iter().copied().filter(|it| reachable[it].contains(file)));
            cycles.extend((!back.is_empty()).then_some((*file, back)));
        }
        cycles
    }
}

fn top_module(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

/// The row of each module. A cell names its modules in backticks, before any colon or bracket.
fn layers() -> BTreeMap<&'static str, usize> {
    let page = include_str!("../../docs/dev/architecture.md");
    let table = page.lines().skip_while(|line| !line.starts_with("| Layer |")).skip(2);
    let mut layers = BTreeMap::new();
    for (row, line) in table.take_while(|line| line.starts_with('|')).enumerate() {
        let sentences = line.split('|').nth(2).unwrap().split(". ");
        let lists = sentences.map(|sentence| sentence.split(':').next().unwrap());
        for module in lists.flat_map(|list| list.split('`').skip(1).step_by(2)) {
            assert_eq!(layers.insert(module, row), None, "{module} is in the table twice");
        }
    }
    layers
}

#[test]
fn imports_point_down_the_table_of_layers() {
    let (sources, layers) = (Crate::read(), layers());
    let imports = sources.imports();
    let modules = imports.keys().map(|file| top_module(file)).filter(|it| *it != SIM);
    assert_eq!(BTreeSet::from_iter(modules), layers.keys().copied().collect());

    let is_allowed = |from, to| match (from, to) {
        _ if from == to => true,
        (SIM, _) => !["azure", "guest"].contains(&to) && layers[to] >= layers["tunnel"],
        (_, SIM) => from == "cli",
        _ => layers[from] < layers[to],
    };
    let edges = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    let wrong = Vec::from_iter(edges.filter(|(a, b)| !is_allowed(top_module(a), top_module(b))));
    assert!(wrong.is_empty(), "these imports do not point down: {wrong:#?}");
}

#[test]
fn no_file_of_the_daemon_is_in_an_import_cycle() {
    let sources = Crate::read();
    let mut cycles = sources.cycles();
    cycles.retain(|file, _| top_module(file) != SIM);
    let report =
        String::from_iter(cycles.iter().map(|(file, back)| format!("{file} imports {back:?}\n")));
    assert!(report.is_empty(), "these imports are in cycles:\n{report}");
}

#[test]
fn a_cycle_is_seen_through_re_exports_and_not_in_comments_strings_or_tests() {
    let cycles = |b: &str| {
        let files = [
            ("m/mod.rs", "mod a; mod b; pub use self::{a::A, b::B as Renamed};"),
            ("m/a.rs", "use super::Renamed; pub struct A;"),
            ("m/b.rs", b),
        ];
        let sources =
            Crate::of(files.map(|(name, text)| (name.into(), format!("{text}\n"))).into());
        Vec::from_iter(sources.cycles().into_keys()).join(" ")
    };
    for b in ["use crate::m::{self, A};", "fn f(_: super::a::A) {}", "use crate::m; type B = m::A;"]
    {
        assert_eq!(cycles(b), "m/a.rs m/b.rs", "{b}");
    }
    for b in
        ["// super::A", r#"const B: &str = "\" super::A";"#, "#[cfg(test)] mod t { use super::A; }"]
    {
        assert_eq!(cycles(b), "", "{b}");
    }
}
