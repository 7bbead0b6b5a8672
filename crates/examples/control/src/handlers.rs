//! The controller's one command.

use sentinel_kernel::{Block, Command, Fault, Handler, Out, Scratch, Shared, table};

use crate::model::{Network, Observation, WIDTH, force};

/// What the neurons pass on.
#[derive(Scratch)]
pub struct Layers {
    sensed: [Shared<f32>; WIDTH],
    votes: [Shared<f32>; WIDTH],
}

/// Answers an observation with a force. The bus has a lane for each neuron.
#[derive(Command)]
pub struct Act<'a> {
    pub observation: &'a [Observation],
    pub action: Out<'a, f32>,
}

impl Handler for Act<'_> {
    type Scope = Block<Network, Layers>;

    fn run(self, lanes: &Block<Network, Layers>) -> Result<(), Fault> {
        let (index, observation) = (lanes.index(), self.observation[0]);
        let neuron = lanes.state().neuron(index);
        let Layers { sensed, votes } = lanes.shared();
        sensed[index].set(neuron.sense(observation));
        lanes.barrier();
        votes[index].set(neuron.vote(|i| sensed[i].get()));
        lanes.barrier();
        for (_, action) in self.action.share(lanes) {
            *action = force(|i| votes[i].get());
        }
        Ok(())
    }
}

table!(pub Controller: Network { Act });
