//! `#[derive(Scratch)]`: a struct may lie in scratch memory if each of its fields may.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Result, parse_quote};

pub fn derive(mut input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "scratch memory is laid out as a struct"));
    };
    for ty in data.fields.iter().map(|field| &field.ty) {
        let bound = parse_quote!(#ty: ::sentinel_kernel::Scratch);
        input.generics.make_where_clause().predicates.push(bound);
    }
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::sentinel_kernel::Scratch for #name #arguments #bounds {}
    })
}
