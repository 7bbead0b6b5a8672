//! The controller's one command.

use sentinel_kernel::{Block, Command, Fault, Handler, table};

use crate::model::{Network, Observation, WIDTH, force};

/// Replies with the force for an observation. The bus has a lane for each neuron.
#[derive(Command)]
pub struct Act(pub Observation);

impl Handler<f32> for Act {
    type Scope = Block<Network>;

    fn run(self, lanes: &Block<Network>) -> Result<f32, Fault> {
        let (index, neuron) = (lanes.index(), lanes.state().neuron(lanes.index()));
        let (sensed, votes) = lanes.scratch::<f32>()[..2 * WIDTH].split_at(WIDTH);
        sensed[index].set(neuron.sense(self.0));
        lanes.barrier();
        votes[index].set(neuron.vote(|i| sensed[i].get()));
        lanes.barrier();
        Ok(force(|i| votes[i].get()))
    }
}

table!(pub Controller: Network { Act });
