//! Writes the impls. Every use of a field's type carries that type's span, so the compiler
//! reports an unsupported one once, at the field.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{DeriveInput, Fields, GenericParam, Generics, Member, parse_quote};

/// The impls for a struct.
pub fn record(input: &DeriveInput, fields: &Fields) -> TokenStream {
    // Bounds on the field types would overflow on recursive types such as `Tree<T>`.
    let mut generics = input.generics.clone();
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::nestra::Nested));
    }
    let nested = nested(input, &generics, fields);
    let by_value = by_value(input, generics, fields);
    quote!(#nested #by_value)
}

fn nested(input: &DeriveInput, generics: &Generics, fields: &Fields) -> TokenStream {
    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let members: Vec<_> = fields.members().collect();
    let labels = members.iter().map(|member| match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    });
    let types: Vec<_> = (fields.iter().map(|field| &field.ty))
        .map(|ty| quote_spanned!(ty.span()=> <#ty as ::nestra::Nested>))
        .collect();
    let arguments = generics.params.iter().map(|parameter| match parameter {
        GenericParam::Type(syn::TypeParam { ident, .. }) => {
            quote!(::nestra::__private::Argument::Type(<#ident as ::nestra::Nested>::__type))
        }
        GenericParam::Const(syn::ConstParam { ident, ty, .. }) => quote! {
            ::nestra::__private::Argument::Const(<#ty as ::nestra::Nested>::__type, #ident as i128)
        },
        GenericParam::Lifetime(_) => unreachable!("`check` refuses lifetimes"),
    });

    quote! {
        #[automatically_derived]
        unsafe impl #impl_generics ::nestra::Nested for #name #type_generics #where_clause {
            fn __type() -> ::nestra::__private::Type {
                ::nestra::__private::Type::record::<Self>(
                    ::std::vec![#(#arguments),*],
                    ::std::vec![#((#labels, #types::__type)),*],
                )
            }

            #[inline]
            fn __blank() -> Self {
                Self { #(#members: #types::__blank()),* }
            }

            ::nestra::__record_walks!(#([#members #types])*);
        }
    }
}

/// Makes the struct a kernel parameter if all its fields are. The `for<'_>` keeps a bound that
/// is false from being an error.
fn by_value(input: &DeriveInput, mut generics: Generics, fields: &Fields) -> TokenStream {
    let name = &input.ident;
    let bounds = fields
        .iter()
        .map(|syn::Field { ty, .. }| -> syn::WherePredicate {
            parse_quote!(for<'__nestra> #ty: ::nestra::Value)
        });
    generics.make_where_clause().predicates.extend(bounds);
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        unsafe impl #impl_generics ::nestra::Value for #name #type_generics #where_clause {}

        #[automatically_derived]
        unsafe impl #impl_generics ::nestra::Parameter for #name #type_generics #where_clause {
            ::nestra::__by_value!();
        }
    }
}
