//! `table!`: numbers the handlers, and declares the `match` over them and the kernel that runs it.

use proc_macro2::{Literal, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Ident, LitInt, Result, Token, Type, Visibility, braced, parse_quote};

use crate::spelling::spelling;

/// Opcode 0 is the no-op's, and 4095 is the dispatcher's own.
const OPCODES: std::ops::RangeInclusive<u32> = 1..=4094;

pub struct Table {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    name: Ident,
    state: Type,
    entries: Punctuated<Entry, Token![,]>,
}

struct Entry {
    handler: Type,
    opcode: Option<LitInt>,
}

impl Parse for Table {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let (visibility, name) = (input.parse()?, input.parse()?);
        let state = match input.parse::<Option<Token![:]>>()? {
            Some(_) => input.parse()?,
            None => parse_quote!(()),
        };
        let entries;
        braced!(entries in input);
        Ok(Self {
            attributes,
            visibility,
            name,
            state,
            entries: Punctuated::parse_terminated(&entries)?,
        })
    }
}

impl Parse for Entry {
    fn parse(input: ParseStream) -> Result<Self> {
        let handler = input.parse()?;
        let opcode = input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self { handler, opcode })
    }
}

fn number(entries: &Punctuated<Entry, Token![,]>) -> Result<Vec<u32>> {
    let mut opcodes = Vec::new();
    for entry in entries {
        let opcode = match &entry.opcode {
            Some(fixed) => fixed.base10_parse()?,
            None => opcodes.last().unwrap_or(&0) + 1,
        };
        if !OPCODES.contains(&opcode) {
            return Err(Error::new_spanned(
                &entry.handler,
                format!("opcode {opcode} is outside {OPCODES:?}"),
            ));
        }
        if opcodes.contains(&opcode) {
            return Err(Error::new_spanned(
                &entry.handler,
                format!("opcode {opcode} is already taken"),
            ));
        }
        opcodes.push(opcode);
    }
    Ok(opcodes)
}

/// The subjects and values of `Table::FACTS`.
fn facts(name: &Ident, state: &Type, handlers: &[&Type]) -> Vec<(String, TokenStream)> {
    let fingerprint = quote!(::sentinel_kernel::internal::Fingerprint);
    // A program's crate may have its library's name, and even share a file with it.
    let declaration = quote! {
        #fingerprint::EMPTY
            .text(concat!(module_path!(), ":", line!(), ":", column!()))
            .number(option_env!("CARGO_BIN_NAME").is_some() as u64)
            .0
    };
    let mut facts = vec![
        ("the declaration".into(), declaration),
        ("the state".into(), quote!(#fingerprint::of::<#state>().0)),
    ];
    for handler in handlers {
        let info = quote!(<#name as ::sentinel_kernel::Serves<fn(#handler)>>::HANDLER);
        // PTX is ASCII, even in comments.
        let handler = spelling(handler).escape_default().to_string();
        facts.extend([
            (format!("the opcode of `{handler}`"), quote!(#info.control.opcode() as u64)),
            (format!("the scope of `{handler}`"), quote!(#info.scope as u64)),
            (format!("the scratch memory of `{handler}`"), quote!(#info.scratch_bytes as u64)),
            (format!("the fields of `{handler}`"), quote!(#info.fields.0)),
            (format!("the reply of `{handler}`"), quote!(#info.reply.0)),
        ]);
    }
    facts
}

pub fn expand(table: Table) -> Result<TokenStream> {
    let Table { mut attributes, visibility, name, state, entries } = table;
    let opcodes = number(&entries)?;
    let handlers: Vec<_> = entries.iter().map(|entry| &entry.handler).collect();
    let names = handlers.iter().map(spelling);
    let (subjects, values): (Vec<_>, Vec<_>) = facts(&name, &state, &handlers).into_iter().unzip();
    let comments = subjects.iter().enumerate().map(|(index, subject)| {
        let index = Literal::usize_unsuffixed(index);
        let template = subject.replace('{', "{{").replace('}', "}}");
        quote!(#index: #template)
    });
    let visits =
        handlers.iter().map(|handler| quote_spanned!(handler.span()=> handler::<#handler, _>));
    if attributes.is_empty() {
        attributes.push(parse_quote!(#[doc = "A table of handlers."]));
    }
    let entry = quote!(concat!("sentinel_", env!("CARGO_CRATE_NAME"), "_", stringify!(#name)));
    let internal = quote!(::sentinel_kernel::internal);
    Ok(quote! {
        #(#attributes)*
        #visibility enum #name {}

        unsafe impl ::sentinel_kernel::Table for #name {
            type State = #state;
            #[cfg(not(target_arch = "nvptx64"))]
            const PTX: &'static str = include_str!(concat!(env!("OUT_DIR"), "/sentinel.ptx"));
            const ENTRY: &'static str = #entry;
            const HANDLERS: &'static [#internal::HandlerInfo] = &[
                <Self as ::sentinel_kernel::Serves<::sentinel_kernel::Nop>>::HANDLER,
                #(<Self as ::sentinel_kernel::Serves<fn(#handlers)>>::HANDLER,)*
            ];
            const FACTS: &'static [(&'static str, u64)] = &[#((#subjects, #values)),*];

            #[inline(always)]
            fn visit<'buffers, __V: #internal::Visitor<'buffers, #state>>(opcode: u32, visitor: __V) -> __V::Output {
                match opcode {
                    0 => visitor.handler::<::sentinel_kernel::Nop, _>(),
                    #(#opcodes => visitor.#visits(),)*
                    _ => visitor.unknown(),
                }
            }

            #[cfg(not(target_arch = "nvptx64"))]
            fn list(_lister: &mut impl #internal::reflect::Lister<Self>) {
                #(_lister.handler::<#handlers, _>();)*
            }
        }

        #(unsafe impl ::sentinel_kernel::Serves<fn(#handlers)> for #name {
            const HANDLER: #internal::HandlerInfo = #internal::HandlerInfo::of::<#handlers, _>(#names, #opcodes);
        })*

        // Evaluating the layouts here reports a command that is too large even to `cargo check`.
        const _: usize = <#name as ::sentinel_kernel::Table>::HANDLERS.len();

        #[cfg(target_arch = "nvptx64")]
        ::sentinel_kernel::kernel_entry!(#name, #entry, #(#comments),*);

        // Empty, unless the GPU build failed and has errors to show.
        #[cfg(not(target_arch = "nvptx64"))]
        include!(concat!(env!("OUT_DIR"), "/sentinel.rs"));
    })
}
