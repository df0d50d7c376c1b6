//! The macros of nestra. Use them through the `nestra` crate, which documents them.

mod check;
mod expand;

use proc_macro::TokenStream;
use quote::quote;
use syn::{DeriveInput, LitStr, parse_macro_input};

#[allow(missing_docs)]
#[proc_macro_derive(Nested)]
pub fn derive_nested(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    match check::fields(&input) {
        Ok(fields) => expand::record(&input, fields).into(),
        Err(error) => error.into_compile_error().into(),
    }
}

#[allow(missing_docs)]
#[proc_macro]
pub fn source(input: TokenStream) -> TokenStream {
    let text = parse_macro_input!(input as LitStr);
    let span = text.span().unwrap();
    let (file, line) = (span.file(), span.line());
    quote!(::nestra::__private::source_at(#file, #line, #text)).into()
}
