//! A command for each kind of node, and one that changes a parameter between two blocks.

use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut, Out, Pod, Thread, table};

use crate::model::{BANDS, Biquad, History, Signal, filter, mix};

/// Declares a node that runs a bank of filters, a lane for each output.
macro_rules! filter_node {
    ($(#[$doc:meta])* $name:ident, $inputs:ty, $outputs:ty $(, $view:ident)?) => {
        $(#[$doc])*
        #[derive(Command)]
        pub struct $name<'a> {
            pub inputs: $inputs,
            pub filters: In<'a, Biquad>,
            pub histories: InOut<'a, History>,
            pub outputs: $outputs,
        }

        impl Handler for $name<'_> {
            type Scope = Block;

            fn run(self, lanes: &Block) -> Result<(), Fault> {
                let (inputs, filters) = (self.inputs$(.$view(lanes))?, self.filters.view(lanes));
                let voices = self.outputs.share(lanes).into_iter().zip(self.histories.share(lanes));
                for ((voice, output), (_, history)) in voices {
                    *output = filter(inputs, filters, voice, history);
                }
                Ok(())
            }
        }
    };
}

filter_node!(
    /// The first node, whose block of sound travels with the command.
    HighPass, &'a [Signal], InOut<'a, Signal>
);
filter_node!(
    /// Splits each channel into bands.
    Split, In<'a, Signal>, InOut<'a, Signal>, view
);
filter_node!(
    /// The last node, whose block goes back to the host.
    LowPass, In<'a, Signal>, Out<'a, Signal>, view
);

/// Adds the bands up, a lane for each sample.
#[derive(Command)]
pub struct Mix<'a> {
    pub bands: In<'a, f32>,
    pub gains: In<'a, [f32; BANDS]>,
    pub output: InOut<'a, f32>,
}

impl Handler for Mix<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let (bands, gains) = (self.bands.view(lanes), &self.gains.view(lanes)[0]);
        for (index, sample) in self.output.share(lanes) {
            *sample = mix(bands, gains, index);
        }
        Ok(())
    }
}

/// Gives a parameter a new value.
#[derive(Command)]
pub struct Set<'a, T: Pod> {
    pub parameter: InOut<'a, T>,
    pub value: T,
}

impl<T: Pod> Handler for Set<'_, T> {
    type Scope = Thread;

    fn run(self, lane: &Thread) -> Result<(), Fault> {
        self.parameter.whole(lane)[0] = self.value;
        Ok(())
    }
}

table!(pub Nodes { HighPass, Split, Mix, LowPass, Set<Biquad>, Set<[f32; BANDS]> });
