//! The C++ that follows the user's text: assertions that each entry point has the type that the
//! front end expects, and a kernel around each function.

use nestra_backend::compile::Unit;
use nestra_backend::error::{Error, ErrorKind, Result};
use nestra_backend::{MAX_PARAMETER_BYTES, MAX_PARAMETERS, error};
use nestra_schema::Schema;
use nestra_schema::cpp::Spelling;

use super::text;
use crate::interface::{EntryKind, EntryPoint, Interface, Parameter, Passing};

/// The sizes of the arguments that the kernel around a function takes first: the address of the
/// results, and their number.
pub(crate) const WRAPPER_ARGUMENTS: [usize; 2] = [8, 8];

/// The C++ name of an entry point's type is this, followed by the entry point's number.
const ALIAS: &str = "nestra_entry_";

/// Adds `entry` to `unit`. The compiler reports a mismatch where the signature was written.
pub(super) fn add(
    unit: &mut Unit,
    entry: &EntryPoint,
    spelling: &Spelling<'_>,
    interface: &Interface,
) -> Result<()> {
    let (name, (file, line)) = (entry.name.as_str(), &interface.written_at);
    text::check_name(name)?;
    let mut writer = Writer {
        alias: format!("{ALIAS}{}", unit.kernels.len() + unit.symbols.len()),
        location: text::line(*line as usize, file),
        out: &mut unit.text,
        language: interface.language,
        spelling,
        name,
    };
    match &entry.kind {
        EntryKind::Kernel(parameters) => {
            check_size(&interface.schema, entry, &[])?;
            writer.signature(0, "Parameter", parameters);
            let message = format!("`{name}` must be a `__global__` function, and return `void`");
            writer.assert(&format!("fits_result<{}, void>", writer.alias), &message);
            unit.kernels.push(name.into());
        }
        EntryKind::Function { parameters, result } => {
            check_size(&interface.schema, entry, &WRAPPER_ARGUMENTS)?;
            writer.signature(1, "Forwarded", parameters);
            let kernel = writer.wrap_function(parameters.len(), result);
            unit.kernels.push(kernel);
        }
        EntryKind::Symbol(variable) => {
            let cpp = spell(spelling, variable);
            writer.line(&format!("using {} = decltype({name});", writer.alias));
            let test = format!("fits_symbol<{}, {cpp}>", writer.alias);
            writer.expect(&test, "the type", &cpp, &variable.written);
            unit.symbols.push(name.into());
        }
    }
    Ok(())
}

/// If the source lacks an entry point, each of its checks fails too. This cuts those errors from a
/// compiler's `error`, and names the cause.
pub(crate) fn explain_missing_entry(error: Error, interface: &Interface) -> Error {
    let log = error.to_string();
    let missing = |line: &str| {
        let (_, message) = line.split_once(" error: ")?;
        let (_, rest) = message.split_once(ALIAS)?;
        let number: usize = rest.split(['\'', '>']).next()?.parse().ok()?;
        let words = ["declared", "unknown type", "incomplete type"];
        let is_unknown = words.iter().any(|it| message.contains(it));
        interface.entries.get(number).filter(|_| is_unknown)
    };
    match (log.lines().enumerate()).find_map(|(at, line)| Some((at, missing(line)?))) {
        Some((at, EntryPoint { name, .. })) if error.kind() == ErrorKind::Compile => error!(
            Compile,
            "{}\n`{name}` must be spelt as in the source, with its namespace and its template \
             arguments, and must not be overloaded",
            Vec::from_iter(log.lines().take(at)).join("\n")
        ),
        _ => error,
    }
}

/// Adds the kernel that writes the variable `name` back to its value's root, and gives its index.
/// The kernel takes the root's address and a `WriteBack`.
pub(super) fn add_write_back(unit: &mut Unit, name: &str, interface: &Interface) -> usize {
    let (space, (file, line)) = (
        format!("nestra_symbol_{}", unit.kernels.len()),
        &interface.written_at,
    );
    let variable = format!("::{}", name.trim_start_matches("::"));
    let message = text::quoted(&format!(
        "the launch has changed one field both through `{name}` and through another symbol or an \
         argument with the same value; use only one of them"
    ));
    unit.text += &text::line(*line as usize, file);
    unit.text += &format!(
        "namespace {space} {{ __device__ unsigned long long nestra_saved[(sizeof({variable}) + 7) / 8]; \
         __global__ void nestra_write_back(void* nestra_root, ::nestra::detail::WriteBack nestra_step) {{ \
         bool nestra_agrees = ::nestra::detail::write_back({variable}, nestra_saved, nestra_root, nestra_step); \
         NESTRA_DETAIL_REQUIRE(nestra_agrees, {message}); }} }}\n"
    );
    unit.kernels.push(format!("{space}::nestra_write_back"));
    unit.kernels.len() - 1
}

/// Refuses a signature that no launch could have. nestra adds arguments of the sizes `before` in
/// front.
pub(super) fn check_size(schema: &Schema, entry: &EntryPoint, before: &[usize]) -> Result<()> {
    let (name, parameters) = (&entry.name, entry.parameters());
    let place = |end, next: &Parameter| next.element(schema).place(end, 1).end;
    let bytes = parameters.iter().fold(before.iter().sum(), place);
    let most = MAX_PARAMETERS - before.len();
    let by_value = |it: &&Parameter| it.passing == Passing::Value && schema[it.ty].has_pointers;
    if let Some(Parameter { written, .. }) = parameters.iter().find(by_value) {
        Err(error!(
            InvalidArgument,
            "`{name}` cannot take a `{written}` by value, since that holds a pointer; upload it"
        ))
    } else if parameters.len() > most {
        let count = parameters.len();
        Err(error!(
            Launch,
            "`{name}` has {count} parameters, over the limit of {most}"
        ))
    } else if bytes > MAX_PARAMETER_BYTES {
        Err(error!(
            Launch,
            "the arguments of `{name}` take {bytes} bytes, over the limit of \
             {MAX_PARAMETER_BYTES}; upload the large ones and pass them as `&T`"
        ))
    } else {
        Ok(())
    }
}

/// How C++ writes the type of a parameter.
pub(super) fn spell(spelling: &Spelling<'_>, parameter: &Parameter) -> String {
    match parameter.passing {
        Passing::Value => spelling.spell(parameter.ty),
        passing => spelling.pointer(parameter.ty, passing == Passing::Const),
    }
}

/// Writes the checks of one entry point.
struct Writer<'a> {
    out: &'a mut String,
    spelling: &'a Spelling<'a>,
    language: &'a str,
    name: &'a str,
    /// The C++ name that the entry point's type is given.
    alias: String,
    /// The `#line` directive that puts each line where the signature was written.
    location: String,
}

impl Writer<'_> {
    fn line(&mut self, code: &str) {
        *self.out += &format!("{}{code}\n", self.location);
    }

    fn assert(&mut self, test: &str, message: &str) {
        let message = text::quoted(message);
        self.line(&format!(
            "static_assert(::nestra::detail::{test}, {message});"
        ));
    }

    fn expect(&mut self, test: &str, what: &str, cpp: &str, written: &str) {
        let cpp = cpp
            .replace("::nestra::types::", "")
            .replace("::nestra", "nestra");
        let (name, language) = (self.name, self.language);
        self.assert(
            test,
            &format!("{what} of `{name}` must be `{cpp}`, to match `{written}` in {language}"),
        );
    }

    /// Checks the parameters after the first `skipped`, as the alias template `taken` gives them.
    fn signature(&mut self, skipped: usize, taken: &str, parameters: &[Parameter]) {
        let (name, alias) = (self.name, self.alias.clone());
        self.line(&format!("using {alias} = decltype(&{name});"));
        let count = skipped + parameters.len();
        self.assert(
            &format!("parameter_count<{alias}> == {count}"),
            &format!(
                "`{name}` must have {count} parameter{}, to match its signature in {}",
                if count == 1 { "" } else { "s" },
                self.language
            ),
        );
        for (index, parameter) in (skipped..).zip(parameters) {
            let cpp = spell(self.spelling, parameter);
            let test =
                format!("fits_parameter<::nestra::detail::{taken}<{alias}, {index}>, {cpp}>");
            self.expect(
                &test,
                &format!("parameter {}", index + 1),
                &cpp,
                &parameter.written,
            );
        }
    }

    /// Checks a function's index and result, and returns the name of a new kernel that calls it.
    fn wrap_function(&mut self, parameters: usize, result: &Parameter) -> String {
        let (name, alias) = (self.name, self.alias.clone());
        self.assert(
            &format!("fits_parameter<::nestra::detail::Forwarded<{alias}, 0>, size_t>"),
            &format!("parameter 1 of `{name}` must be the index, a `size_t`"),
        );
        let cpp = spell(self.spelling, result);
        let is_void = cpp == "::nestra::Tuple<>";
        let cpp = if is_void { "void".into() } else { cpp };
        self.expect(
            &format!("fits_result<{alias}, {cpp}>"),
            "the result",
            &cpp,
            &result.written,
        );

        let numbers = 1..=parameters;
        let declared = (numbers.clone())
            .map(|n| format!(", ::nestra::detail::Forwarded<{alias}, {n}> nestra_{n}"));
        let declared: String = declared.collect();
        let passed: String = numbers.map(|n| format!(", nestra_{n}")).collect();
        let bare = name
            .split('<')
            .next()
            .and_then(|path| path.rsplit(':').next());
        let (space, kernel) = (format!("{alias}_calls"), bare.unwrap_or(name));
        let call = format!("::{}(nestra_i{passed})", name.trim_start_matches("::"));
        let call = match is_void {
            true => call,
            false => format!(
                "::nestra::detail::keep_result(nestra_out + nestra_i, [&] {{ return {call}; }})"
            ),
        };
        self.line(&format!(
            "namespace {space} {{ __global__ void {kernel}(::nestra::detail::Result<{alias}>* \
             nestra_out, size_t nestra_n{declared}) {{ for (size_t nestra_i : \
             ::nestra::grid(nestra_n)) {call}; }} }}"
        ));
        format!("{space}::{kernel}")
    }
}
