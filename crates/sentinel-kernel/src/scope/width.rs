//! The widths of the four scopes, as types.

use crate::wire::Kind;

mod sealed {
    pub trait Sealed {}
}

/// One of the types in this module.
pub trait Width: sealed::Sealed + 'static {
    #[doc(hidden)]
    const KIND: Kind;
}

/// A width whose lanes can all wait for each other: any but [`Grid`].
pub trait Together: Width {}

macro_rules! widths {
    ($($name:ident),*) => {$(
        #[doc = concat!("The width of [`", stringify!($name), "`](crate::", stringify!($name), ").")]
        pub enum $name {}

        impl sealed::Sealed for $name {}

        impl Width for $name {
            const KIND: Kind = Kind::$name;
        }
    )*};
}

widths!(Thread, Warp, Block, Grid);

impl Together for Thread {}
impl Together for Warp {}
impl Together for Block {}
