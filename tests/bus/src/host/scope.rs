//! Choosing a command's scope at run time.

use sentinel_host::Config;

/// A scope as a value, for [`on!`](crate::on).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Scope {
    Thread,
    Warp,
    Block,
    Grid,
}

impl Scope {
    /// The four, narrowest first.
    pub const ALL: [Self; 4] = [Self::Thread, Self::Warp, Self::Block, Self::Grid];

    /// The lanes that run a command.
    pub fn lanes(self, config: &Config) -> u32 {
        self.team(config) * if self == Self::Grid { config.blocks } else { 1 }
    }

    /// The lanes that can wait for each other.
    pub fn team(self, config: &Config) -> u32 {
        match self {
            Self::Thread => 1,
            Self::Warp => 32,
            Self::Block | Self::Grid => config.lanes,
        }
    }
}

/// `on!(scope, queue.submit(Step(x, y)))` submits `Step::<W>::new(x, y)` for that scope's width.
#[macro_export]
macro_rules! on {
    ($scope:expr, $queue:ident.$method:ident($command:ident($($field:expr),* $(,)?))) => {
        match $scope {
            $crate::Scope::Thread => $queue.$method($command::<$crate::Thread>::new($($field),*)),
            $crate::Scope::Warp => $queue.$method($command::<$crate::Warp>::new($($field),*)),
            $crate::Scope::Block => $queue.$method($command::<$crate::Block>::new($($field),*)),
            $crate::Scope::Grid => $queue.$method($command::<$crate::Grid>::new($($field),*)),
        }
    };
}
