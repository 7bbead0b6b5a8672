//! `#[derive(Command)]`: hands each field, in order, to its `Argument` implementation.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, GenericParam, Result, Type, parse_quote};

use crate::spelling::spelling;

pub fn derive(input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "a command is a struct"));
    };
    if let Some(second) = input.generics.lifetimes().nth(1) {
        return Err(Error::new_spanned(
            second,
            "a command has at most one lifetime, for all its buffers",
        ));
    }

    let mut generics = input.generics.clone();
    let lifetime = match input.generics.lifetimes().next() {
        Some(own) => own.lifetime.clone(),
        None => {
            generics.params.insert(0, parse_quote!('buffers));
            parse_quote!('buffers)
        }
    };
    let argument = quote!(::sentinel_kernel::Argument<#lifetime>);
    let internal = quote!(::sentinel_kernel::internal);
    let members: Vec<_> = data.fields.members().collect();
    // Each field as an `Argument`: its type, a reference to it, and the way back from a decoded one.
    let (mut types, mut values, mut unwraps) = (Vec::new(), Vec::new(), Vec::new());
    for (field, member) in data.fields.iter().zip(&members) {
        if let Type::Reference(slice) = ungrouped(&field.ty)
            && let (None, Type::Slice(elements)) = (slice.mutability, &*slice.elem)
        {
            let (lifetime, element) = (&slice.lifetime, &elements.elem);
            types.push(quote_spanned!(slice.span()=> #internal::Data<#lifetime, #element>));
            values.push(quote!(&#internal::Data(self.#member)));
            unwraps.push(quote!(.0));
        } else {
            types.push(field.ty.to_token_stream());
            values.push(quote!(&self.#member));
            unwraps.push(quote!());
        }
    }
    if input.generics.type_params().next().is_some() {
        for ty in &types {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: #argument));
        }
    }
    let fields: Vec<_> =
        types.iter().map(|ty| quote_spanned!(ty.span()=> <#ty as #argument>)).collect();
    let spellings = data
        .fields
        .iter()
        .zip(&members)
        .map(|(field, member)| format!("{}: {}", spelling(member), spelling(&field.ty)));

    let (doc, indices) = (doc_lines(&input.attrs), 0..members.len());
    let field_docs = data.fields.iter().map(|field| doc_lines(&field.attrs));

    let name = &input.ident;
    let key_arguments = input.generics.params.iter().map(|parameter| match parameter {
        GenericParam::Lifetime(_) => quote!('_),
        GenericParam::Type(syn::TypeParam { ident, .. })
        | GenericParam::Const(syn::ConstParam { ident, .. }) => quote!(#ident),
    });
    let (parameters, _, bounds) = generics.split_for_impl();
    let (_, arguments, _) = input.generics.split_for_impl();
    let returns = data.fields.iter().find(|field| is_out(&field.ty)).map(|field| {
        let (out, (parameters, _, bounds)) = (&field.ty, input.generics.split_for_impl());
        let bounds = bounds.map(|bounds| bounds.predicates.iter()).into_iter().flatten();
        quote! {
            #[automatically_derived]
            impl #parameters ::sentinel_kernel::Returns for #name #arguments
            where #(#bounds,)* #out: ::sentinel_kernel::Returns
            {
                type Element = <#out as ::sentinel_kernel::Returns>::Element;
            }
        }
    });
    Ok(quote! {
        #returns

        #[automatically_derived]
        unsafe impl #parameters ::sentinel_kernel::Command<#lifetime> for #name #arguments #bounds {
            type Key = fn(#name<#(#key_arguments),*>);
            const WORDS: usize = 0 #(+ #fields::WORDS)*;
            const TOUCHES: bool = false #(|| #fields::TOUCHES)*;
            const SLICES: usize = 0 #(+ #fields::SLICES)*;
            const RESULTS: usize = 0 #(+ #fields::RESULTS)*;
            const FINGERPRINT: #internal::Fingerprint =
                #internal::Fingerprint::EMPTY
                    .text(concat!(module_path!(), "::", stringify!(#name)))
                    #(.text(#spellings).then(#fields::FINGERPRINT))*;

            #[inline(always)]
            fn encode(&self, _encoder: &mut #internal::Encoder<'_>) {
                #(#fields::encode(#values, _encoder);)*
            }

            #[inline(always)]
            fn track(&self, _each: &mut impl FnMut(#internal::Extent, #internal::Access)) {
                #(#fields::track(#values, _each);)*
            }

            #[inline(always)]
            fn slices(&self, _each: &mut impl FnMut(&[u8])) {
                #(#fields::slices(#values, _each);)*
            }

            #[inline(always)]
            fn result(&self) -> ::core::option::Option<#internal::ResultPlace> {
                ::core::option::Option::None #(.or(#fields::result(#values)))*
            }

            #[inline(always)]
            unsafe fn decode(_decoder: &mut #internal::Decoder<#lifetime>) -> Self {
                Self { #(#members: unsafe { #fields::decode(_decoder) } #unwraps),* }
            }

            #[cfg(not(target_arch = "nvptx64"))]
            fn describe() -> #internal::reflect::Description {
                #internal::reflect::Description::new(#doc, &[#(#internal::reflect::Field {
                    name: stringify!(#members),
                    doc: #field_docs,
                    form: #fields::form(),
                }),*])
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline]
            unsafe fn from_values(_values: &[#internal::reflect::Value<#lifetime>]) -> Self {
                Self { #(#members: unsafe { #fields::from_value(_values[#indices]) } #unwraps),* }
            }
        }
    })
}

/// A slice of the lines of a doc comment.
fn doc_lines(attributes: &[Attribute]) -> TokenStream {
    let pairs = attributes.iter().filter_map(|attribute| attribute.meta.require_name_value().ok());
    let lines = pairs.filter(|pair| pair.path.is_ident("doc")).map(|pair| &pair.value);
    quote!(&[#(#lines),*])
}

/// A type as it was written, also if it came through a `macro_rules!` fragment.
fn ungrouped(ty: &Type) -> &Type {
    if let Type::Group(group) = ty { ungrouped(&group.elem) } else { ty }
}

fn is_out(field: &Type) -> bool {
    match ungrouped(field) {
        Type::Path(path) => path.path.segments.last().is_some_and(|last| last.ident == "Out"),
        _ => false,
    }
}
