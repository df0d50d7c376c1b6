//! Finds the mistakes that syntax alone shows, and reports them all at their own tokens.
//! Other unsupported field types are left to the compiler, through the trait's own advice.

use syn::{Data, DeriveInput, Error, Fields, Result, Type};

/// The fields of `input`, if it is a struct that can be derived for.
pub fn fields(input: &DeriveInput) -> Result<&Fields> {
    let fields = match &input.data {
        Data::Struct(data) => &data.fields,
        Data::Enum(data) => {
            let advice = "`Nested` cannot be derived for an enum; use a struct with a tag field";
            return Err(Error::new(data.enum_token.span, advice));
        }
        Data::Union(data) => {
            let advice = "a download cannot tell which field of a union is in use; use a struct";
            return Err(Error::new(data.union_token.span, advice));
        }
    };

    let mut errors = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        if let Some(advice) = advice(&field.ty) {
            let name = field.ident.as_ref();
            let name = name.map_or(index.to_string(), ToString::to_string);
            errors.push(Error::new_spanned(&field.ty, format!("`{name}` {advice}")));
        }
    }
    if errors.is_empty() {
        let advice = "a download must own all that it builds, so a `Nested` type has no lifetimes";
        let lifetimes = input.generics.lifetimes();
        errors.extend(lifetimes.map(|lifetime| Error::new_spanned(lifetime, advice)));
    }
    for attribute in input.attrs.iter().filter(|a| a.path().is_ident("repr")) {
        let list = attribute.meta.require_list()?.tokens.clone();
        let advice = "the fields of a packed struct cannot be borrowed; remove `packed`";
        let packed = list.into_iter().filter(|word| word.to_string() == "packed");
        errors.extend(packed.map(|word| Error::new(word.span(), advice)));
    }

    let all = errors.into_iter().reduce(|mut all, next| {
        all.combine(next);
        all
    });
    all.map_or(Ok(fields), Err)
}

fn advice(ty: &Type) -> Option<&'static str> {
    match ty {
        Type::Reference(_) => {
            Some("is borrowed, so a download cannot rebuild it; use `Vec`, `Box<[T]>` or `String`")
        }
        Type::Ptr(_) => Some("is a raw pointer, which has no length to copy by; use `Vec`"),
        Type::BareFn(_) => {
            Some("points to host code, which a GPU cannot run; store a number and switch on it")
        }
        Type::Array(array) => advice(&array.elem),
        Type::Group(group) => advice(&group.elem),
        Type::Paren(paren) => advice(&paren.elem),
        Type::Tuple(tuple) => tuple.elems.iter().find_map(advice),
        _ => None,
    }
}
