//! Source text on which the host's build and the GPU's agree.

use quote::ToTokens;

/// The tokens without white space. Where that falls depends on `syn`'s features, which other crates
/// turn on in one build alone.
pub fn spelling(tokens: impl ToTokens) -> String {
    tokens.to_token_stream().to_string().split_whitespace().collect()
}
