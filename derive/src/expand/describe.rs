//! The device layout, and the description for run time.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{GenericParam, Generics, Ident};

use crate::bounds::is_nested;
use crate::model::{Field, Item, Variant};

pub fn form(item: &Item<'_>) -> TokenStream {
    if item.is_tags() {
        return quote!(__p::enums::tags_form::<Self>(
            <Self as __p::Tags>::DISCRIMINANTS
        ));
    }
    // Otherwise the host's alignment may come from what the device does not have, such as a lock.
    let align = match item.repr().any(|word| word == "align") {
        true => quote!(::core::mem::align_of::<Self>()),
        false => quote!(1),
    };
    if !item.is_struct() {
        return quote!(__p::Form::choice(<Self as __p::Variants>::FORMS, #align));
    }
    let fields = item.fields().map(|field @ Field { member, .. }| {
        let nested = field.nested();
        match field.is_sent() {
            true => quote!(.field(#nested::__FORM, ::core::mem::offset_of!(Self, #member))),
            false => quote!(.opaque()),
        }
    });
    quote!(__p::Form::RECORD #(#fields)* .align_to(#align).end::<Self>())
}

pub fn ty(item: &Item<'_>, generics: &Generics) -> TokenStream {
    let arguments = generics
        .params
        .iter()
        .filter_map(|parameter| match parameter {
            GenericParam::Type(syn::TypeParam { ident, .. }) if is_nested(generics, ident) => {
                Some(quote!(__p::Argument::Type(<#ident as ::nestra::Nested>::__type)))
            }
            GenericParam::Const(syn::ConstParam { ident, ty, .. }) => Some(
                quote!(__p::Argument::Const(<#ty as ::nestra::Nested>::__type, #ident as i128)),
            ),
            _ => None,
        });
    let arguments = quote!(::std::vec![#(#arguments),*]);
    let names = item.variants.iter().filter_map(|variant| {
        let (name, renamed) = (
            variant.name?.unraw().to_string(),
            renamed(&variant.attributes.rename),
        );
        Some(quote!((#name, #renamed)))
    });
    let fields = item.variants.iter().map(fields);
    let described = match (item.is_struct(), item.is_tags()) {
        (true, _) => quote!(record::<Self>(#arguments, #(#fields)*)),
        (_, true) => quote!(tags::<Self>(::std::vec![#(#names),*])),
        _ => quote!(choice::<Self>(#arguments, ::std::vec![#((#names, #fields)),*])),
    };
    let renamed = renamed(&item.attributes.rename);
    let foreign = item
        .fields()
        .filter(|field| !field.is_direct())
        .map(|field| field.ty);
    quote! {
        let __shareable = true #(& __p::Probe::<#foreign>::SHAREABLE)*;
        __p::Type::#described.derived(#renamed, __p::Probe::<Self>::DROP, __shareable)
    }
}

/// How a `soa` splits the item, unless it keeps it whole.
pub fn columns(item: &Item<'_>) -> Option<TokenStream> {
    let sent = item.fields().filter(|field| field.is_sent());
    let fields = sent.map(|field @ Field { member, .. }| {
        let nested = field.nested();
        quote!(#nested::__columns(__columns, __offset + ::core::mem::offset_of!(Self, #member)))
    });
    item.splits().then(|| {
        quote! {
            fn __columns(__columns: &mut __p::Columns, __offset: usize) -> __p::Split {
                __p::Split::Fields(::std::vec![#(#fields),*])
            }
        }
    })
}

fn fields(variant: &Variant<'_>) -> TokenStream {
    let each = variant.sent().map(|(_, field)| {
        let (name, renamed, nested) = (
            field.name(),
            renamed(&field.attributes.rename),
            field.nested(),
        );
        quote!(((#name, #renamed), #nested::__type))
    });
    quote!(::std::vec![#(#each),*])
}

fn renamed(name: &Option<Ident>) -> TokenStream {
    match name.as_ref().map(Ident::to_string) {
        Some(name) => quote!(::core::option::Option::Some(#name)),
        None => quote!(::core::option::Option::None),
    }
}
