//! The members that go field by field.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Ident;

use crate::model::{Field, Item};

pub fn all(item: &Item<'_>) -> TokenStream {
    let parts = each(item, |name, field| {
        let (nested, part) = (field.nested(), field.cast(name, false));
        field
            .is_sent()
            .then(|| quote!(#nested::__show(#part, __visit);))
    });
    let parts_mut = each(item, |name, field| {
        let (nested, part) = (field.nested(), field.cast(name, true));
        Some(match field.is_sent() {
            true => quote!(#nested::__show_mut(#part, __visit);),
            false => quote!(__visit.skipped(#name);),
        })
    });
    let pack = each(item, |name, field| {
        let (nested, part) = (field.nested(), field.cast(name, false));
        field
            .is_sent()
            .then(|| quote!(#nested::__pack(#part, __fields.write(#nested::__FORM), __cx);))
    });
    let unpack = each(item, |name, field| {
        let (nested, part) = (field.nested(), field.cast(name, true));
        field.is_sent().then(
            || quote!(#nested::__unpack(#part, __fields.read(#nested::__FORM), __cx, __placeholder);),
        )
    });
    let (pack, unpack) = match (item.is_struct(), item.is_tags()) {
        (true, _) => (
            quote!(let mut __fields = __p::Cursor::new(__out); #pack),
            quote!(let mut __fields = __p::Cursor::new(__bytes); #unpack),
        ),
        (_, true) => (
            quote!(__p::enums::pack_tag(__this, __out)),
            quote!(__p::enums::unpack_tag(__this, __bytes, __cx, __placeholder)),
        ),
        _ => (
            quote!(let mut __fields = __p::enums::write_variant(__this, __out); #pack),
            quote! {
                let __variant = __p::enums::read_variant(__this, __bytes, __cx, __placeholder);
                if let ::core::option::Option::Some((mut __fields, __placeholder)) = __variant { #unpack }
            },
        ),
    };
    quote! {
        #[inline]
        fn __parts(__this: &Self, __visit: &mut impl __p::Visit) { #parts }

        #[inline]
        fn __parts_mut(__this: &mut Self, __visit: &mut impl __p::VisitMut) { #parts_mut }

        #[inline]
        fn __pack(__this: &Self, __out: &mut [u8], __cx: &mut __p::Pack<'_>) { #pack }

        #[inline]
        fn __unpack<'__a>(__this: &mut Self, __bytes: &'__a [u8], __cx: &mut __p::Unpack<'__a>, __placeholder: bool) {
            #unpack
        }
    }
}

/// Matches on `__this`, and runs a statement for each field of the variant that it is.
fn each(
    item: &Item<'_>,
    statement: impl Fn(&Ident, &Field<'_>) -> Option<TokenStream>,
) -> TokenStream {
    let arms = item.variants.iter().map(|variant| {
        let pattern = variant.pattern();
        let statements = variant
            .bound()
            .filter_map(|(name, field)| statement(&name, field));
        quote!(#pattern => { #(#statements)* })
    });
    quote!(match __this { #(#arms)* })
}
