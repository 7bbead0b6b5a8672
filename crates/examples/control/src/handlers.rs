//! The controller's one command.

use sentinel_kernel::{Block, Command, Fault, Handler, Out, table};

use crate::model::{Network, Observation, WIDTH, force};

/// Answers an observation with a force. The bus has a lane for each neuron.
#[derive(Command)]
pub struct Act<'a> {
    pub observation: &'a [Observation],
    pub action: Out<'a, f32>,
}

impl Handler for Act<'_> {
    type Scope = Block<Network>;

    fn run(self, lanes: &Block<Network>) -> Result<(), Fault> {
        let (index, observation) = (lanes.index(), self.observation[0]);
        let neuron = lanes.state().neuron(index);
        let (sensed, votes) = lanes.scratch::<f32>()[..2 * WIDTH].split_at(WIDTH);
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
