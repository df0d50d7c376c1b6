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
            .then(|| quote!(#nested::__visit(#part, __visit);))
    });
    let parts_mut = each(item, |name, field| {
        let (nested, part) = (field.nested(), field.cast(name, true));
        Some(match field.is_sent() {
            true => quote!(#nested::__visit_mut(#part, __visit);),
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
            || quote!(#nested::__unpack(#part, __fields.read(#nested::__FORM), __cx, __is_placeholder);),
        )
    });
    let (pack, unpack) = match (item.is_struct(), item.is_fieldless()) {
        (true, _) => (
            quote!(let mut __fields = __p::Cursor::new(__out); #pack),
            quote!(let mut __fields = __p::Cursor::new(__bytes); #unpack),
        ),
        (_, true) => (
            quote!(__p::enums::pack_tag(__this, __out)),
            quote!(__p::enums::unpack_tag(
                __this,
                __bytes,
                __cx,
                __is_placeholder
            )),
        ),
        _ => (
            quote!(let mut __fields = __p::enums::write_variant(__this, __out); #pack),
            quote! {
                let __variant = __p::enums::read_variant(__this, __bytes, __cx, __is_placeholder);
                if let ::core::option::Option::Some((mut __fields, __is_placeholder)) = __variant { #unpack }
            },
        ),
    };
    let slow = slow_walks(item);
    quote! {
        #[inline]
        fn __parts<'__v>(__this: &'__v Self, __visit: &mut impl __p::Visit<'__v>) { #parts }

        #[inline]
        fn __parts_mut<'__v>(__this: &'__v mut Self, __visit: &mut impl __p::VisitMut<'__v>) { #parts_mut }

        #[inline]
        fn __pack<'__v>(__this: &'__v Self, __out: &mut [u8], __cx: &mut __p::Pack<'_, '__v>) { #pack }

        #[inline]
        fn __unpack<'__a, '__v>(__this: &'__v mut Self, __bytes: &'__a [u8], __cx: &mut __p::Unpack<'__a, '__v>, __is_placeholder: bool) {
            #unpack
        }

        #slow
    }
}

/// The slow walks, which must know the variant, and whether it has a skipped field.
fn slow_walks(item: &Item<'_>) -> Option<TokenStream> {
    let skips = Vec::from_iter(item.variants.iter().map(|it| it.skipped().next().is_some()));
    if item.is_fieldless() {
        return None;
    }
    let (index, inspect) = match item.is_struct() {
        true => (quote!(0), quote!()),
        false => (
            quote!(<Self as __p::Variants>::index(__this)),
            quote! {
                fn __inspect<'__v>(__this: &'__v Self, __walk: &mut impl __p::Inspect<'__v>) {
                    __p::enums::inspect(__this, __walk);
                }
            },
        ),
    };
    Some(quote! {
        #inspect

        fn __walk_deep<'__v>(__this: &'__v mut Self, __walk: &mut __p::DeepWalk<'_, '__v>) {
            let __index: usize = #index;
            __walk.record(__this, __index, [#(#skips),*][__index]);
        }
    })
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
