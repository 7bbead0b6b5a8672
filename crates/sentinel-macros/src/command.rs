//! `#[derive(Command)]`: hands each field, in order, to its `Argument` implementation.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, GenericParam, Result, parse_quote};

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
    let types = data.fields.iter().map(|field| &field.ty);
    if input.generics.type_params().next().is_some() {
        for ty in types.clone() {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: #argument));
        }
    }
    let fields: Vec<_> = types.map(|ty| quote_spanned!(ty.span()=> <#ty as #argument>)).collect();
    let members: Vec<_> = data.fields.members().collect();
    let spellings = data.fields.iter().zip(&members).map(|(field, member)| {
        format!("{}: {}", member.to_token_stream(), field.ty.to_token_stream())
    });

    let name = &input.ident;
    let key_arguments = input.generics.params.iter().map(|parameter| match parameter {
        GenericParam::Lifetime(_) => quote!('_),
        GenericParam::Type(syn::TypeParam { ident, .. })
        | GenericParam::Const(syn::ConstParam { ident, .. }) => quote!(#ident),
    });
    let (parameters, _, bounds) = generics.split_for_impl();
    let (_, arguments, _) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::sentinel_kernel::Command<#lifetime> for #name #arguments #bounds {
            type Key = fn(#name<#(#key_arguments),*>);
            const WORDS: usize = 0 #(+ #fields::WORDS)*;
            const TOUCHES: bool = false #(|| #fields::TOUCHES)*;
            const FINGERPRINT: ::sentinel_kernel::internal::Fingerprint =
                ::sentinel_kernel::internal::Fingerprint::EMPTY
                    .text(concat!(module_path!(), "::", stringify!(#name)))
                    #(.text(#spellings).then(#fields::FINGERPRINT))*;

            #[inline(always)]
            fn encode(&self, _encoder: &mut ::sentinel_kernel::internal::Encoder<'_>) {
                #(#fields::encode(&self.#members, _encoder);)*
            }

            #[inline(always)]
            fn track(&self, _each: &mut impl FnMut(::sentinel_kernel::internal::Extent, bool)) {
                #(#fields::track(&self.#members, _each);)*
            }

            #[inline(always)]
            unsafe fn decode(_decoder: &mut ::sentinel_kernel::internal::Decoder<#lifetime>) -> Self {
                Self { #(#members: unsafe { #fields::decode(_decoder) }),* }
            }
        }
    })
}
