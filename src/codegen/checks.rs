//! The C++ that follows the user's text: assertions that each entry has the type that Rust
//! expects, and a kernel around each function.

use std::any::TypeId;
use std::panic::Location;

use nestra_backend::MAX_PARAMETER_BYTES;
use nestra_backend::compile::Unit;
use nestra_backend::error;

use super::definitions::Definitions;
use super::text;
use crate::Result;
use crate::kernel::{Passing, Wanted};
use crate::shape::{TypeFn, short_name};

/// The types that `entry` mentions.
pub(super) fn types(entry: &Wanted) -> Vec<TypeFn> {
    let (parameters, other) = match entry {
        Wanted::Kernel(_, parameters) => (&parameters[..], None),
        Wanted::Function(_, parameters, result) => (&parameters[..], Some(*result)),
        Wanted::Symbol(_, ty) => (&[][..], Some(*ty)),
    };
    parameters
        .iter()
        .map(|passing| passing.ty())
        .chain(other)
        .collect()
}

/// Adds `entry` to `unit`. The compiler blames a mismatch on `caller`, where the signature is.
pub(super) fn add(
    unit: &mut Unit,
    entry: &Wanted,
    definitions: &Definitions,
    caller: &Location<'_>,
) -> Result<()> {
    let name = entry.name();
    text::check_name(name)?;
    let mut writer = Writer {
        alias: format!("nestra_entry_{}", unit.kernels.len() + unit.symbols.len()),
        blame: text::line(caller.line() as usize, caller.file()),
        out: &mut unit.text,
        definitions,
        name,
    };
    match entry {
        Wanted::Kernel(_, parameters) => {
            check_size(name, 0, parameters)?;
            writer.signature(0, "Parameter", parameters);
            let message = format!("`{name}` must be a `__global__` function, and return `void`");
            writer.assert(&format!("fits_result<{}, void>", writer.alias), &message);
            unit.kernels.push(name.into());
        }
        Wanted::Function(_, parameters, result) => {
            check_size(name, 16, parameters)?;
            writer.signature(1, "Forwarded", parameters);
            unit.kernels
                .push(writer.wrap_function(parameters.len(), *result));
        }
        Wanted::Symbol(_, ty) => {
            let (cpp, rust) = writer.spell(Passing::Value(*ty));
            writer.expect(
                &format!("fits_symbol<decltype({name}), {cpp}>"),
                "the type",
                &cpp,
                &rust,
            );
            unit.symbols.push(name.into());
        }
    }
    Ok(())
}

/// `before` is the size of the arguments that nestra adds in front.
pub(super) fn check_size(name: &str, before: usize, parameters: &[Passing]) -> Result<()> {
    let bytes = (parameters.iter()).fold(before, |end, next| next.element().place(end, 1).end);
    if bytes > MAX_PARAMETER_BYTES {
        return Err(error!(
            Launch,
            "the arguments of `{name}` take {bytes} bytes, over the limit of \
             {MAX_PARAMETER_BYTES}; upload the large ones and pass them as `&T`"
        ));
    }
    Ok(())
}

struct Writer<'a> {
    out: &'a mut String,
    definitions: &'a Definitions,
    name: &'a str,
    /// The C++ name that this entry's type is given.
    alias: String,
    blame: String,
}

impl Writer<'_> {
    fn line(&mut self, code: &str) {
        *self.out += &format!("{}{code}\n", self.blame);
    }

    fn assert(&mut self, test: &str, message: &str) {
        let message = text::quoted(message);
        self.line(&format!(
            "static_assert(::nestra::detail::{test}, {message});"
        ));
    }

    fn expect(&mut self, test: &str, what: &str, cpp: &str, rust: &str) {
        let cpp = cpp
            .replace("::nestra::types::", "")
            .replace("::nestra", "nestra");
        let name = self.name;
        self.assert(
            test,
            &format!("{what} of `{name}` must be `{cpp}`, to match `{rust}` in Rust"),
        );
    }

    /// A parameter as C++ and as Rust write it.
    fn spell(&self, passing: Passing) -> (String, String) {
        let borrow = match passing {
            Passing::Value(_) => "",
            Passing::Shared(_) => "&",
            Passing::Exclusive(_) => "&mut ",
        };
        let rust = short_name(passing.ty()().rust_name);
        (
            self.definitions.spell_parameter(passing),
            format!("{borrow}{rust}"),
        )
    }

    /// Checks the parameters after the first `skipped`, as the alias template `taken` gives them.
    fn signature(&mut self, skipped: usize, taken: &str, parameters: &[Passing]) {
        let (name, alias) = (self.name, self.alias.clone());
        self.line(&format!("using {alias} = decltype(&{name});"));
        let count = skipped + parameters.len();
        self.assert(
            &format!("parameter_count<{alias}> == {count}"),
            &format!("`{name}` must have {count} parameters, to match its signature in Rust"),
        );
        for (index, passing) in (skipped..).zip(parameters) {
            let (cpp, rust) = self.spell(*passing);
            let test =
                format!("fits_parameter<::nestra::detail::{taken}<{alias}, {index}>, {cpp}>");
            self.expect(&test, &format!("parameter {}", index + 1), &cpp, &rust);
        }
    }

    /// Checks a function's index and result, and returns the name of a new kernel that calls it.
    fn wrap_function(&mut self, parameters: usize, result: TypeFn) -> String {
        let (name, alias) = (self.name, self.alias.clone());
        self.assert(
            &format!("fits_parameter<::nestra::detail::Forwarded<{alias}, 0>, size_t>"),
            &format!("parameter 1 of `{name}` must be the index, a `size_t`"),
        );
        let (cpp, rust) = self.spell(Passing::Value(result));
        let is_void = result().id == TypeId::of::<()>();
        let cpp = if is_void { "void".into() } else { cpp };
        self.expect(
            &format!("fits_result<{alias}, {cpp}>"),
            "the result",
            &cpp,
            &rust,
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
